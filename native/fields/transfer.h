/* The passes between the solver's fields and a payload: pack, validate, commit.
 * Their callers hold floating-point traps. */
#pragma once

#include "fields/schema.h"

/* Why a cell was declined. */
typedef struct {
    uint32_t field;
    int64_t cell, component;
    double value;
} ls_offence;

typedef struct {
    const ls_binding *binding;
    ls_rows rows; /* the chosen cells. They are the payload's rows, unless all cells are sent */
    uint32_t own_length; /* if not 0, `rows` are the entries of the fields that have this one */
    ls_identity identity;
    ls_layout layout;
    char *payload;
    double *block; /* scratch, schema->block_values long */
    uint8_t
        *uses_fallback; /* with a fallback: one a row, set where a prediction is out of bounds */
    int64_t fallback_count;
    uint8_t *is_declined; /* one a row, which counts only if some are */
    int64_t declined_count;
    bool checks_valid;  /* ls_pack gives LS_REJECTED, with no message, at an input that is not */
    bool has_doubts;    /* some answer lay outside its safe range */
    ls_offence offence; /* of the first declined cell. Its cell is -1 until there is one */
    double *slopes;     /* of the scales, which fields/jacobian.c keeps for the chain rule */
    int64_t bad_row;    /* the row that failed a check, or -1 */
    bool streams;       /* the commit is so large that it goes past the caches */
    char *message;
} ls_transfer;

ls_status ls_pack(ls_transfer *transfer);
/* If the schema declines cells, this first marks the rows whose predictions it declines. */
ls_status ls_validate(ls_transfer *transfer, ls_extremes extremes);
/* Cannot fail. */
void ls_commit(ls_transfer *transfer);

/* One row's answer for an output, in the solver's units, in `block` or in the payload. */
const double *ls_answer_of(const ls_transfer *transfer, uint32_t index, int64_t row, double *block);

static inline bool ls_is_declined(const ls_transfer *transfer, int64_t row) {
    return transfer->declined_count && transfer->is_declined[row];
}

static inline ls_tensor ls_tensor_for(const ls_transfer *transfer, const ls_field *field) {
    return transfer->binding->schema->signature->tensors[field->spec.tensor];
}

/* A field's columns in the payload. */
static inline void ls_view_packed(ls_view *view, const ls_transfer *transfer,
                                  const ls_field *field) {
    ls_tensor tensor = ls_tensor_for(transfer, field);
    int64_t size = ls_size(tensor.dtype);
    char *start = transfer->payload + transfer->layout.offsets[field->spec.tensor];
    const ls_binding *binding = transfer->binding;
    bool has_all = binding->schema->sends_all_cells && !field->own_length;
    ls_view_matrix(view, start + field->spec.first_column * size, tensor.dtype,
                   has_all ? binding->cells : transfer->rows.count, field->width,
                   tensor.length == LS_ONCE ? 0 : tensor.width * size);
}

enum { LS_ADVICE_BYTES = 160 };
void ls_advise_on_bounds(char advice[LS_ADVICE_BYTES], const ls_field *field, int64_t column,
                         double value);
/* Explains that a value of field number `index` will not do. A NULL `advice` is for an input that
 * is not finite, or is masked. */
ls_status ls_explain_value(const ls_transfer *transfer, ls_status status, uint32_t index,
                           int64_t cell, int64_t component, double value, const char *advice);
