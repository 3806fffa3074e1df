/* A programme's fields and rules, compiled, and a binding of the solver's memory to them. */
#pragma once

#include "fields/field.h"

/* A block has room for at least this many values. */
enum { LS_CELLS_AT_ONCE = 384 };

typedef struct {
    uint32_t output, input;
    double *constant; /* repeated for a block. NULL to copy `input` */
} ls_fill;

typedef struct {
    ls_fill *fills;
    uint32_t fill_count, input;
    double below, above;
    int64_t copied_width; /* of all the fills that copy an input */
} ls_rule;

typedef struct ls_schema {
    const char *programme;
    int64_t rank;
    const ls_signature *signature;
    uint32_t input_count, output_count, rule_count;
    bool stateful;                 /* the last input tensor takes cell numbers */
    const struct ls_schema *exact; /* of the programme that answers declined cells, or NULL */

    ls_field *fields;     /* the inputs, then the outputs */
    const char **names;   /* theirs */
    int64_t block_values; /* in the largest block of any field */
    ls_rule *rules, fallback;
    int64_t slope_count;  /* of one row, for all Jacobians */
    const char *unfilled; /* the name of a Jacobian that a rule leaves as it was, or NULL */
    bool declines, declines_inputs; /* any cells; and any for their inputs */
    uint32_t length_count;
    /* A request has every cell, whichever are chosen: the programme has a halo, or lengths. */
    bool sends_all_cells;
} ls_schema;

/* Fills in the second group of members from the first. Call ls_schema_free even after a failure. */
bool ls_schema_compile(ls_schema *schema, const ls_field_spec *fields, const ls_rule_spec *rules,
                       const ls_rule_spec *fallback);
void ls_schema_free(ls_schema *schema);
/* Its number, or -1. */
int64_t ls_find_field(const ls_schema *schema, const char *name, bool is_output);

/* What a binding knows of one field, beside its view. */
typedef struct {
    ls_array array; /* with its cell axes filled in. Messages name cells by it */
    ls_view mask;
    bool starts_group; /* the views of this field's group are alike */
} ls_bound_field;

struct ls_binding {
    const ls_schema *schema;
    int64_t cells;
    const ls_array *grid;             /* any one of the arrays that have cells */
    uint64_t lengths[LS_MAX_LENGTHS]; /* as a request has them */
    /* With a halo, this binding is of the inner cells, and `block` is of the whole arrays. */
    ls_binding *block;
    ls_bound_field *fields;
    ls_view views[];
};

ls_binding *ls_binding_for(const ls_schema *schema);
/* Binds each field to that of its name in `whole`, which must last as long. */
void ls_bind_part(ls_binding *part, const ls_binding *whole);
void ls_find_groups(ls_binding *binding); /* again, after a view has been replaced */

static inline uint32_t ls_field_count(const ls_schema *schema) {
    return schema->input_count + schema->output_count;
}

static inline const char *ls_role(const ls_schema *schema, uint32_t field) {
    return field < schema->input_count ? "input" : "output";
}

/* Writes "<programme>: <what> on rank <rank><when>. <advice>" and returns `status`. */
__attribute__((format(printf, 6, 7))) ls_status ls_explain(char *message, const ls_schema *schema,
                                                           const ls_identity *when,
                                                           ls_status status, const char *advice,
                                                           const char *what, ...);
