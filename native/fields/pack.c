/* Checks and scales the solver's inputs, and writes them to the payload. */
#include "fields/narrow.h"
#include "fields/sweep.h"
#include "views/element.h"

#include <stdio.h>

static const double *load_input(const piece *part, double *block) {
    if (part->field->member_count == 1) return ls_load(part->views, part->cells, block);
    return ls_gather(part->views, part->field->member_count, part->cells, block), block;
}

/* A scale could move such a number to where its rounding shows. A clip alone cannot. */
static bool scales_a_rounded_integer(const piece *part, int64_t row, int64_t column) {
    const ls_field *field = part->field;
    ls_dtype dtype = part->views->dtype;
    if (ls_size(dtype) < 8 || (dtype & ~LS_SWAPPED) == LS_FLOAT64) return false;
    bool only_clips = true;
    for (uint32_t i = 0; i < field->spec.step_count; i++)
        only_clips &= field->steps[i].kind == LS_SCALE_CLIP;
    if (only_clips) return false;
    if (field->member_count > 1) return true; /* its fields are then tried alone */
    const char *element = ls_element(part->views, ls_cell(part->cells, row), column);
    ls_whole whole;
    return ls_read_whole(element, dtype, &whole) && whole != (ls_whole)ls_read(element, dtype);
}

/* The quick way, for indices. False calls for a closer look. */
LS_VECTORISED static bool pack_small_integers(const double *restrict values, int64_t count,
                                              ls_dtype dtype, void *restrict packed) {
    int64_t misfits = 0;
    for (int64_t i = 0; i < count; i++) misfits += !(__builtin_fabs(values[i]) < 0x1p31);
    if (misfits) return false;
    for (int64_t i = 0; i < count; i++) misfits += (int32_t)values[i] != values[i];
    if (dtype == LS_INT32)
        for (int64_t i = 0; i < count; i++) ((int32_t *)packed)[i] = (int32_t)values[i];
    else
        for (int64_t i = 0; i < count; i++) ((int64_t *)packed)[i] = (int32_t)values[i];
    return !misfits;
}

/* float64 holds whole numbers only up to 2^53, so any others are read again, exactly. */
static ls_status pack_whole_numbers(ls_transfer *transfer, const piece *part,
                                    const double *values) {
    const ls_field *field = part->field;
    const ls_view *view = part->views, *packed = part->packed;
    void *flat =
        ls_flat_memory(packed, part->rows, packed->dtype == LS_INT32 ? LS_INT32 : LS_INT64);
    if (flat && !field->spec.step_count && ls_size(view->dtype) <= 8 &&
        pack_small_integers(values, part->values, packed->dtype, flat))
        return LS_OK;
    for (int64_t row = 0, at = 0; row < part->rows.count; row++)
        for (int64_t column = 0; column < field->width; column++, at++) {
            if (field->spec.step_count && scales_a_rounded_integer(part, row, column))
                return ls_refuse_value(transfer, part, at, load_input(part, transfer->block)[at],
                                       "That would change in float64, in which it is scaled. Apply "
                                       "the scale in the solver or in the model.");
            double x = values[at];
            bool fits = __builtin_fabs(x) < 0x1p53 && (double)(int64_t)x == x;
            ls_whole whole = fits ? (int64_t)x : 0;
            if (!field->spec.step_count && (!fits || ls_size(view->dtype) > 8)) {
                if (field->member_count > 1) return TRY_EACH_FIELD;
                fits = ls_read_whole(ls_element(view, ls_cell(part->cells, row), column),
                                     view->dtype, &whole);
            }
            if (fits && ls_write_whole(ls_element(packed, part->rows.first + row, column),
                                       packed->dtype, whole))
                continue;
            char advice[160];
            snprintf(
                advice, sizeof advice,
                "%s would change on the way to the model's %s. Pass whole numbers in its range.",
                field->spec.step_count ? "Once scaled, that" : "That",
                ls_dtype_name(packed->dtype));
            return ls_refuse_value(transfer, part, at, load_input(part, transfer->block)[at],
                                   advice);
        }
    return LS_OK;
}

/* By ls_half_type. A value overflows from half an ulp above the type's largest. */
static const struct {
    double overflows_at;
    const char *advice;
} HALF_TYPES[] = {{0, "That is not finite as the model's float32. Scale the field."},
                  {0x1.ffep15, "That is not finite as the model's float16. Scale the field."},
                  {0x1.ffp127, "That is not finite as the model's bfloat16. Scale the field."}};

static ls_status pack_piece(ls_transfer *transfer, const piece *part) {
    float *floats = ls_flat_memory(part->packed, part->rows, LS_FLOAT32);
    double *columns[LS_MOST_COLUMNS];
    if (floats && part->field->plain && find_columns(part, columns) &&
        ls_narrow_columns(columns, part->field->width, part->rows.count, floats))
        return !transfer->checks_valid ||
                       ls_are_valid_columns(part->field, columns, part->rows.count)
                   ? LS_OK
                   : LS_REJECTED;
    const double *values = load_input(part, transfer->block);
    bool is_packed = floats && ls_is_affine(part->field) &&
                     ls_scale_and_narrow(part->field, values, floats, part->values);
    if (transfer->checks_valid &&
        ls_find_invalid(part->field, values, part->values, part->views->dtype) >= 0)
        return LS_REJECTED;
    if (is_packed) return LS_OK;
    if (!part->field->plain) {
        ls_status status = ls_check_bounds(transfer, part, values);
        if (status != LS_OK) return status;
        values = ls_scale(part->field, values, transfer->block, part->values);
    }
    const ls_view *packed = part->packed;
    if (packed->dtype == LS_FLOAT32) {
        int64_t stride = packed->cells.strides[0] / (int64_t)sizeof(float);
        if (ls_narrow(values, part->rows.count, part->field->width,
                      (float *)packed->data + part->rows.first * stride, stride))
            return LS_OK;
    }
    int64_t at = ls_find_not_finite(values, part->values, packed->dtype);
    if (at < 0 && ls_kind(packed->dtype) != LS_FLOAT)
        return pack_whole_numbers(transfer, part, values);
    if (at < 0) return ls_scatter(packed, 1, part->rows, values), LS_OK;
    bool overflows = is_finite(values[at]);
    double given = load_input(part, transfer->block)[at];
    return ls_refuse_value(
        transfer, part, at, given,
        overflows ? HALF_TYPES[part->field->spec.half_type].advice
        : is_finite(given)
            ? "That is not finite once scaled. Give the scale a shift, or clip before it."
            : NULL);
}

/* The float32 that was packed is what the model narrows, and rounding may have taken it too far. */
static ls_status pack_and_check_piece(ls_transfer *transfer, const piece *part) {
    ls_status status = pack_piece(transfer, part);
    ls_half_type half = part->field->spec.half_type;
    if (status != LS_OK || half == LS_HALF_NONE) return status;
    int64_t at = ls_find_overflow(ls_load(part->packed, part->rows, transfer->block), part->values,
                                  HALF_TYPES[half].overflows_at);
    if (at < 0) return LS_OK;
    return ls_refuse_value(transfer, part, at, load_input(part, transfer->block)[at],
                           HALF_TYPES[half].advice);
}

static void pack_cell_numbers(const ls_transfer *transfer) {
    uint32_t last = transfer->binding->schema->signature->input_count - 1;
    double *numbers = (double *)(transfer->payload + transfer->layout.offsets[last]);
    for (int64_t row = 0; row < transfer->rows.count; row++)
        numbers[row] = (double)ls_cell(transfer->rows, row);
}

static ls_status pack_inputs(ls_transfer *transfer) {
    return sweep(transfer, 0, transfer->binding->schema->input_count, pack_and_check_piece);
}

ls_status ls_pack(ls_transfer *transfer) {
    const ls_binding *binding = transfer->binding;
    if (binding->schema->stateful && transfer->rows.count) pack_cell_numbers(transfer);
    if (!binding->schema->sends_all_cells) return pack_inputs(transfer);
    if (!binding->cells) return LS_OK;
    ls_transfer all = all_rows(transfer, binding->block ?: binding, 0);
    return pack_inputs(&all) ?: each_length(transfer, pack_inputs);
}
