/* How callers describe fields and rules. cffi reads this file. */
#pragma once

#include "common/signature.h"
#include "views/array.h"

typedef enum {
    LS_OK,
    LS_WAITING,   /* nothing is wrong: handle signals, then call ls_request_resume */
    LS_BAD_FIELD, /* nothing was sent or changed */
    LS_REJECTED,  /* nothing was changed */
    LS_TIMED_OUT,
    LS_HOST_LOST,
    LS_NO_RESOURCES
} ls_status;

enum { LS_MAX_SCALE_STEPS = 16 };

/* Each step has the parameters a, b and c, and leaves out those that it does not need. */
typedef enum {
    LS_SCALE_AFFINE,      /* (x - a) * b + c */
    LS_SCALE_LOG,         /* ln x */
    LS_SCALE_BOX_COX,     /* with the power a, and b = 1 / a */
    LS_SCALE_YEO_JOHNSON, /* with the power a */
    LS_SCALE_CLIP         /* to between a and b. It is its own inverse */
} ls_scale_kind;

/* The type to which a model narrows an input, after that has been sent as float32. */
typedef enum { LS_HALF_NONE, LS_HALF_FLOAT16, LS_HALF_BFLOAT16 } ls_half_type;

typedef struct {
    char name[LS_NAME_BYTES];
    uint32_t width;
    uint32_t tensor, first_column; /* its place in the signature */
    int32_t has_bounds, has_valid;
    /* Rows of `width` numbers: the low and high bounds if it has any, likewise its valid range,
     * and then a, b, c for each step. */
    const double *parameters;
    uint32_t step_count;
    ls_scale_kind steps[LS_MAX_SCALE_STEPS];
    ls_half_type half_type;
    int32_t is_uniform;
    int32_t rank; /* of its declared shape, or 0 if it declares only a width */
    int64_t shape[LS_MAX_AXES];
    /* Of a Jacobian: the numbers of its output and then of its inputs, in the port's order. */
    uint32_t source_count;
    const uint64_t *sources;
    char length[LS_NAME_BYTES]; /* the name of its own length, or empty if it has cells */
} ls_field_spec;

/* Fields are counted in the port's order: the inputs, then the outputs. */
typedef struct {
    uint32_t output, input;
    const double *constant; /* one a component, or NULL to copy `input` */
} ls_fill_spec;

/* Matches cells whose `input` is finite, and less than `below` or more than `above`. */
typedef struct {
    const ls_fill_spec *fills;
    uint32_t fill_count, input;
    double below, above;
} ls_rule_spec;

/* The arrays that come with one exchange. Either may be NULL. */
typedef struct {
    const ls_array *active; /* a boolean mask, or a list of cell numbers */
    const ls_array *status; /* LS_INT8, which the commit writes */
} ls_cells;

typedef enum {
    LS_CELL_SKIPPED,
    LS_CELL_MODEL,
    LS_CELL_BYPASS,
    LS_CELL_FALLBACK,
    LS_CELL_EXACT,
    LS_CELL_DECLINED,
    LS_CELL_STATUSES
} ls_cell_status;

/* Consecutive rows of a rejected request, with the bad one among them. */
typedef struct {
    ls_identity request;
    int64_t rows, bad_cell; /* the second is -1 if no one cell was at fault */
    uint64_t version;
    int64_t *cells;
    double *inputs; /* (rows, width) for each input in turn, in the solver's units */
} ls_rejected;

typedef struct ls_binding ls_binding;

/* One array a field: the inputs, then the outputs. They are copied; the memory stays the caller's.
 */
ls_status ls_bind(ls_binding *binding, const ls_array *arrays, char *message);
void ls_binding_destroy(ls_binding *binding);
