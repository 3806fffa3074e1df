/* A field's scale and bounds, compiled for flat blocks of whole rows. */
#pragma once

#include "fields/spec.h"
#include "views/view.h"

typedef struct {
    ls_scale_kind kind;
    bool has_ordinary_pass;
    const double *a, *b, *c;
} ls_scale_step;

/* What fields/jacobian.c knows of a field. All zero unless that is a Jacobian. */
typedef struct {
    bool needs_slopes;    /* it has no scale of its own, but its output or an input has one */
    bool skips_fallbacks; /* the fallback replaces its output, and does not fill it */
    int64_t first_slope;  /* its place among a row's slopes */
} ls_jacobian;

typedef struct ls_field {
    ls_field_spec spec; /* its `parameters` are the field's own copy, each repeated for a period */
    int64_t width, block_rows;
    int64_t
        period; /* whole rows, and few enough that the parameters stay in the first-level cache */
    ls_scale_step steps[LS_MAX_SCALE_STEPS];
    const double *low, *high;             /* NULL without bounds */
    const double *valid_low, *valid_high; /* likewise */
    /* Of an output, or NULL: float32 answers in this range are known to pass every check. */
    float *safe_low, *safe_high;
    float all_safe[2];   /* the part of that range which all its columns share */
    bool has_curve;      /* a log or a power, which takes longer than moving the values does */
    bool plain;          /* it has no scale and no bounds, nor as an output a valid range */
    bool falls_back;     /* a value out of bounds does not reject the response */
    uint32_t own_length; /* 0 if it has cells, or 1 + its place in a request's `lengths` */
    ls_jacobian jacobian;
    /* Neighbours in a tensor that are scaled alike can be moved as one wider field, their group. */
    struct ls_field *group; /* the one that starts with this field, or NULL */
    uint32_t member_count;  /* 1, unless this is a group */
} ls_field;

static inline uint32_t ls_parameter_count(const ls_field_spec *spec) {
    return (spec->has_bounds ? 2 : 0) + (spec->has_valid ? 2 : 0) + 3 * spec->step_count;
}

/* `members` are one field, or the fields of a group. Call ls_field_free even after a failure. */
bool ls_field_compile(ls_field *field, const ls_field_spec *members, uint32_t count,
                      bool is_output);
void ls_field_free(ls_field *field);

/* These take the first `count` values of a block. They return `block`, which may be `values`, or
 * `values` if the field has no scale. A value that is not finite stays so. */
const double *ls_scale(const ls_field *field, const double *values, double *block, int64_t count);
const double *ls_unscale(const ls_field *field, const double *values, double *block, int64_t count);
/* Some steps of a scale take at most this many values at once. */
enum { LS_STEP_VALUES = 384 };
/* One step, on values whose parameters start at `column`. */
void ls_run_step(ls_scale_step step, bool forwards, int64_t column, double *values, int64_t count);

/* The index of the first offender, or -1. */
int64_t ls_find_overflow(const double *values, int64_t count, double overflows_at);
int64_t ls_find_out_of_bounds(const ls_field *field, const double *values, int64_t count,
                              ls_dtype held_as);
int64_t ls_find_invalid(const ls_field *field, const double *values, int64_t count,
                        ls_dtype held_as);
bool ls_are_valid_columns(const ls_field *field, double *const *columns, int64_t rows);
/* Whether a model's answers are all in the safe range. If not, they need a closer look. */
bool ls_are_safe(const ls_field *field, const float *answers, int64_t count);

/* Half an ulp above the largest float32 is the first value that rounds to infinity. */
static inline int64_t ls_find_not_finite(const double *values, int64_t count,
                                         ls_dtype narrowed_to) {
    return ls_find_overflow(values, count,
                            narrowed_to == LS_FLOAT32 ? 0x1.ffffffp127 : __builtin_inf());
}

/* A float32 field cannot hold most limits, so there they are compared as float32. */
static inline bool ls_is_outside(double x, double low, double high, ls_dtype held_as) {
    if ((held_as & ~LS_SWAPPED) == LS_FLOAT32)
        return (float)x < (float)low || (float)x > (float)high;
    return x < low || x > high;
}

static inline bool ls_is_out_of_bounds(const ls_field *field, double x, int64_t column,
                                       ls_dtype held_as) {
    return field->low && ls_is_outside(x, field->low[column], field->high[column], held_as);
}

static inline bool ls_is_invalid(const ls_field *field, double x, int64_t column,
                                 ls_dtype held_as) {
    return field->valid_low &&
           ls_is_outside(x, field->valid_low[column], field->valid_high[column], held_as);
}
