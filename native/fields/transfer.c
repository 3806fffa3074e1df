#include "fields/transfer.h"
#include "fields/cell_axes.h"
#include "fields/jacobian.h"
#include "fields/narrow.h"
#include "views/element.h"
#include "views/streaming.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* All fields take their turn on this many rows, so that a joined tensor is swept only once. */
enum { SWEEP_ROWS = 384 };
/* A block ends with its line of a grid, and so is evenly spaced, unless the lines are this short.
 */
enum { SHORT_LINE = 24 };
/* More than a rank's share of the last-level cache on a full node, by far. */
static const uint64_t STREAMED_BYTES = 8 << 20;

/* One block of a field, or of a group of fields, seen from both sides. */
typedef struct {
    const ls_field *field;
    uint32_t index; /* of the field, or of the group's first */
    const ls_view *views, *packed;
    ls_rows cells, rows, packed_rows; /* in the solver's views, in the transfer, in the payload */
    int64_t values;
} piece;

/* A group cannot say which of its fields is at fault, so it gives this, and they are tried alone.
 */
#define TRY_EACH_FIELD LS_WAITING

typedef ls_status step(ls_transfer *, const piece *);

static ls_tensor tensor_of(const ls_transfer *transfer, const ls_field *field) {
    return transfer->binding->schema->signature->tensors[field->spec.tensor];
}

void ls_view_packed(ls_view *view, const ls_transfer *transfer, const ls_field *field) {
    ls_tensor tensor = tensor_of(transfer, field);
    int64_t size = ls_size(tensor.dtype);
    char *start = transfer->payload + transfer->layout.offsets[field->spec.tensor];
    const ls_binding *binding = transfer->binding;
    bool has_all = binding->schema->sends_all_cells && !field->own_length;
    ls_view_matrix(view, start + field->spec.first_column * size, tensor.dtype,
                   has_all ? binding->cells : transfer->rows.count, field->width,
                   tensor.length == LS_ONCE ? 0 : tensor.width * size);
}

LS_INLINE void prefetch_following(const ls_view *view, ls_rows rows) {
    uintptr_t first = (uintptr_t)ls_flat_memory(view, rows, view->dtype);
    uintptr_t bytes = (uintptr_t)(rows.count * view->width * ls_size(view->dtype));
    for (uintptr_t at = bytes; first && at < 2 * bytes; at += 64)
        __builtin_prefetch((const void *)(first + at));
}

LS_INLINE ls_status each_block(ls_transfer *transfer, uint32_t index, const ls_field *field,
                               ls_rows rows, step *apply) {
    ls_view packed;
    ls_view_packed(&packed, transfer, field);
    piece part = {field, index, &transfer->binding->views[index], .packed = &packed};
    if (tensor_of(transfer, field).length == LS_ONCE) rows.count = !rows.first;
    const ls_axes *cells = &part.views->cells;
    bool by_line = !rows.cells && cells->shape[cells->rank - 1] > SHORT_LINE;
    for (int64_t done = 0; done < rows.count; done += part.rows.count) {
        part.cells = ls_some_rows(rows, done, field->block_rows);
        if (by_line) part.cells.count = ls_rows_in_line(part.views, part.cells);
        part.rows = part.cells;
        part.rows.cells = NULL;
        part.packed_rows = transfer->binding->schema->sends_all_cells ? part.cells : part.rows;
        part.values = part.rows.count * field->width;
        if (field->has_curve)
            prefetch_following(part.views, part.cells),
                prefetch_following(&packed, part.packed_rows);
        ls_status status = apply(transfer, &part);
        if (status != LS_OK) return status;
    }
    return LS_OK;
}

LS_INLINE ls_status sweep(ls_transfer *transfer, uint32_t first_field, uint32_t end_field,
                          step *apply) {
    const ls_binding *binding = transfer->binding;
    for (int64_t top = 0; first_field < end_field && top < transfer->rows.count;
         top += SWEEP_ROWS) {
        ls_rows rows = ls_some_rows(transfer->rows, top, SWEEP_ROWS);
        bool may_group = true;
        for (uint32_t i = first_field; i < end_field;) {
            const ls_field *field = &binding->schema->fields[i];
            if (may_group && binding->fields[i].starts_group) field = field->group;
            ls_status status = field->own_length == transfer->own_length
                                   ? each_block(transfer, i, field, rows, apply)
                                   : LS_OK;
            if (status != LS_OK && status != TRY_EACH_FIELD) return status;
            if ((may_group = status == LS_OK)) i += field->member_count;
        }
    }
    return LS_OK;
}

/* For the cells of `binding`, or the entries of one of its lengths: all, and none declined. */
static ls_transfer all_rows(const ls_transfer *transfer, const ls_binding *binding,
                            uint32_t own_length) {
    ls_transfer all = *transfer;
    all.binding = binding, all.own_length = own_length;
    all.rows =
        (ls_rows){NULL, 0, own_length ? (int64_t)binding->lengths[own_length - 1] : binding->cells};
    all.declined_count = all.fallback_count = 0;
    return all;
}

/* Does a pass once for each of the programme's lengths. */
static ls_status each_length(const ls_transfer *transfer, ls_status pass(ls_transfer *)) {
    const ls_binding *binding = transfer->binding;
    ls_status status = LS_OK;
    for (uint32_t i = 1; !status && binding->cells && i <= binding->schema->length_count; i++) {
        ls_transfer entries = all_rows(transfer, binding, i);
        status = pass(&entries);
    }
    return status;
}

static bool is_finite(double x) {
    return __builtin_isfinite(x);
}

/* Only NumPy has masked arrays. */
static void advise_on_mask(char *advice, const ls_array *array, const char *name) {
    int64_t axes[LS_MAX_AXES];
    int count = array->rank - array->cell_rank;
    for (int i = 0; i < count; i++) axes[i] = array->cell_rank + i;
    char tuple[LS_TUPLE_BYTES];
    advice += sprintf(
        advice, "To leave masked cells out, pass active=~np.ma.getmaskarray(fields['%s'])", name);
    count ? sprintf(advice, ".any(axis=%s).", ls_tuple(tuple, axes, count)) : sprintf(advice, ".");
}

ls_status ls_explain_value(const ls_transfer *transfer, ls_status status, uint32_t index,
                           int64_t cell, int64_t component, double value, const char *advice) {
    const ls_binding *binding = transfer->binding;
    const ls_field_spec *field = &binding->schema->fields[index].spec;
    const ls_array *array = &binding->fields[index].array;
    char which[LS_TUPLE_BYTES + 16] = "", where[LS_TUPLE_BYTES + LS_NAME_BYTES + 32] = "",
                                name[LS_TUPLE_BYTES];
    char number[32] = "nan", on_mask[2 * LS_TUPLE_BYTES];
    if (value == value) snprintf(number, sizeof number, "%.9g", value); /* NaN may print a sign */
    if (field->width > 1 && (field->rank || array->is_fortran))
        sprintf(which, " component %s", ls_component_name(name, array, component));
    else if (field->width > 1)
        sprintf(which, " component %" PRId64, component);
    if (*field->length)
        sprintf(where, " at entry %s of '%s'", ls_cell_name(name, array, cell), field->length);
    else if (!field->is_uniform)
        sprintf(where, " at cell %s", ls_cell_name(name, array, cell));
    if (!advice && binding->schema->sends_all_cells)
        advice =
            *field->length
                ? "The model reads every entry, so each must be finite."
                : "The model reads every cell, even a ghost cell or one that is not active, so "
                  "give each a finite value.";
    const ls_view *mask = binding->views[index].mask;
    if (index < binding->schema->input_count && mask && *ls_element(mask, cell, component)) {
        strcpy(number, "masked");
        if (!advice && !field->is_uniform)
            advise_on_mask(on_mask, array, field->name), advice = on_mask;
    }
    const ls_identity *when = transfer->identity.exchange ? &transfer->identity : NULL;
    return ls_explain(transfer->message, binding->schema, when, status,
                      advice ? advice : "Active inputs must be finite.", "%s '%s'%s is %s%s",
                      ls_role(binding->schema, index), field->name, which, number, where);
}

static ls_status refuse_value(ls_transfer *transfer, const piece *part, int64_t at, double value,
                              const char *advice) {
    if (part->field->member_count > 1) return TRY_EACH_FIELD;
    bool is_input = part->index < transfer->binding->schema->input_count;
    int64_t row = at / part->field->width;
    transfer->bad_row = part->rows.first + row;
    return ls_explain_value(transfer, is_input ? LS_BAD_FIELD : LS_REJECTED, part->index,
                            ls_cell(part->cells, row), at % part->field->width, value, advice);
}

static void mark_for_fallback(ls_transfer *transfer, const piece *part, const double *values) {
    const ls_field *field = part->field;
    for (int64_t row = 0; row < part->rows.count; row++)
        for (int64_t column = 0; column < field->width; column++) {
            if (!ls_is_out_of_bounds(field, *values++, column, part->views->dtype) ||
                ls_is_declined(transfer, part->rows.first + row))
                continue;
            uint8_t *uses_fallback = &transfer->uses_fallback[part->rows.first + row];
            transfer->fallback_count += !*uses_fallback;
            *uses_fallback = 1;
        }
}

void ls_advise_on_bounds(char advice[LS_ADVICE_BYTES], const ls_field *field, int64_t column,
                         double value) {
    double low = field->low[column], high = field->high[column];
    snprintf(advice, LS_ADVICE_BYTES, "That is outside its bounds [%.9g, %.9g], by %.3g.", low,
             high, value < low ? low - value : value - high);
}

static ls_status check_bounds(ls_transfer *transfer, const piece *part, const double *values) {
    const ls_field *field = part->field;
    int64_t at = ls_find_out_of_bounds(field, values, part->values, part->views->dtype);
    while (at >= 0 && ls_is_declined(transfer, part->rows.first + at / field->width)) {
        int64_t next = (at / field->width + 1) * field->width;
        at = ls_find_out_of_bounds(field, values + next, part->values - next, part->views->dtype);
        if (at >= 0) at += next;
    }
    if (at < 0) return LS_OK;
    if (field->falls_back) return mark_for_fallback(transfer, part, values), LS_OK;
    char advice[LS_ADVICE_BYTES];
    ls_advise_on_bounds(advice, field, at % field->width, values[at]);
    return refuse_value(transfer, part, at, values[at], advice);
}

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
                return refuse_value(transfer, part, at, load_input(part, transfer->block)[at],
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
            return refuse_value(transfer, part, at, load_input(part, transfer->block)[at], advice);
        }
    return LS_OK;
}

static bool find_columns(const piece *part, double *columns[LS_MOST_COLUMNS]) {
    const ls_field *field = part->field;
    return field->width > 1 && field->width <= LS_MOST_COLUMNS && part->rows.count >= 4 &&
           ls_find_columns(part->views, field->member_count, part->cells, columns);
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
        ls_status status = check_bounds(transfer, part, values);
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
    return refuse_value(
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
    return refuse_value(transfer, part, at, load_input(part, transfer->block)[at],
                        HALF_TYPES[half].advice);
}

static const double *load_output(const ls_transfer *transfer, const piece *part, bool streams,
                                 double *block) {
    if (part->field->jacobian.needs_slopes) {
        ls_gather(part->packed, 1, part->rows, block);
        return ls_apply_chain_rule(transfer, part->field, part->rows, block), block;
    }
    const float *floats = ls_flat_memory(part->packed, part->packed_rows, LS_FLOAT32);
    if (floats && ls_is_affine(part->field))
        return ls_widen_and_unscale(part->field, streams, floats, block, part->values), block;
    return ls_unscale(part->field, ls_load(part->packed, part->packed_rows, block), block,
                      part->values);
}

const double *ls_answer_of(const ls_transfer *transfer, uint32_t index, int64_t row,
                           double *block) {
    const ls_field *field = &transfer->binding->schema->fields[index];
    ls_view packed;
    ls_view_packed(&packed, transfer, field);
    piece part = {field, index, .packed = &packed, .rows = {NULL, row, 1}, .values = field->width};
    part.packed_rows = transfer->binding->schema->sends_all_cells
                           ? ls_some_rows(transfer->rows, row, 1)
                           : part.rows;
    return load_output(transfer, &part, false, block);
}

static bool is_safe(const piece *part) {
    const float *floats = ls_flat_memory(part->packed, part->packed_rows, LS_FLOAT32);
    return floats && (part->field->plain ? ls_are_finite(floats, part->values)
                                         : ls_are_safe(part->field, floats, part->values));
}

static void decline(ls_transfer *transfer, const piece *part, int64_t at, double value) {
    int64_t row = at / part->field->width;
    if (!transfer->declined_count) memset(transfer->is_declined, 0, (size_t)transfer->rows.count);
    transfer->declined_count += !transfer->is_declined[part->rows.first + row];
    transfer->is_declined[part->rows.first + row] = 1;
    if (transfer->offence.cell >= 0) return;
    transfer->offence =
        (ls_offence){part->index, ls_cell(part->cells, row), at % part->field->width, value};
}

static ls_status decline_piece(ls_transfer *transfer, const piece *part) {
    if (is_safe(part)) return LS_OK;
    transfer->has_doubts = true;
    const ls_field *field = part->field;
    ls_dtype dtype = part->views->dtype;
    const double *values = load_output(transfer, part, false, transfer->block);
    bool is_finite_throughout = ls_find_not_finite(values, part->values, dtype) < 0;
    if (is_finite_throughout && ls_find_invalid(field, values, part->values, dtype) < 0)
        return LS_OK;
    if (field->member_count > 1) return TRY_EACH_FIELD;
    for (int64_t at = 0; at < part->values;)
        for (int64_t column = 0; column < field->width; column++, at++)
            if (ls_is_invalid(field, values[at], column, dtype) ||
                !(is_finite_throughout ||
                  is_finite(dtype == LS_FLOAT32 ? (float)values[at] : values[at])))
                decline(transfer, part, at, values[at]);
    return LS_OK;
}

static ls_status check_trusted_piece(ls_transfer *transfer, const piece *part) {
    if (!part->field->low || is_safe(part)) return LS_OK;
    return check_bounds(transfer, part, load_output(transfer, part, false, transfer->block));
}

static ls_status validate_piece(ls_transfer *transfer, const piece *part) {
    if (is_safe(part)) return LS_OK;
    const double *values = load_output(transfer, part, false, transfer->block);
    int64_t at = ls_find_not_finite(values, part->values, part->views->dtype);
    if (at < 0) return check_bounds(transfer, part, values);
    double value = values[at],
           answer = ls_load(part->packed, part->packed_rows, transfer->block)[at];
    char advice[160] = "";
    if (is_finite(value))
        snprintf(advice, sizeof advice, "That is not finite as the field's float32.");
    else if (part->field->spec.source_count)
        snprintf(advice, sizeof advice,
                 "%s has no finite derivative there. Keep its argument from that point with a "
                 "shift or a clip.",
                 is_finite(answer) ? "A scale" : "The model");
    else if (is_finite(answer))
        snprintf(advice, sizeof advice, "The model gave %.9g, which the scale cannot undo.",
                 answer);
    return refuse_value(transfer, part, at, is_finite(answer) ? value : answer, advice);
}

static bool skips_fallbacks(const ls_transfer *transfer, const piece *part) {
    return part->field->jacobian.skips_fallbacks && transfer->fallback_count;
}

static void commit_answered_rows(ls_transfer *transfer, const piece *part) {
    const double *values = load_output(transfer, part, false, transfer->block);
    int64_t cells[LS_CELLS_AT_ONCE], found = 0, width = part->field->width;
    double *kept = transfer->block;
    for (int64_t row = 0; row < part->rows.count; row++, values += width) {
        if (ls_is_declined(transfer, part->rows.first + row) ||
            (skips_fallbacks(transfer, part) && transfer->uses_fallback[part->rows.first + row]))
            continue;
        for (int64_t i = 0; i < width; i++) *kept++ = values[i];
        cells[found++] = ls_cell(part->cells, row);
    }
    if (found)
        ls_scatter(part->views, part->field->member_count, (ls_rows){cells, 0, found},
                   transfer->block);
}

/* Unscaling here, and perhaps in the validation too, costs less than a copy of every output. */
static ls_status commit_piece(ls_transfer *transfer, const piece *part) {
    if (skips_fallbacks(transfer, part) ||
        (transfer->declined_count &&
         memchr(transfer->is_declined + part->rows.first, 1, (size_t)part->rows.count)))
        return commit_answered_rows(transfer, part), LS_OK;
    uint32_t count = part->field->member_count;
    double *own = count == 1 ? ls_flat_memory(part->views, part->cells, LS_FLOAT64) : NULL;
    const float *floats = ls_flat_memory(part->packed, part->packed_rows, LS_FLOAT32);
    double *columns[LS_MOST_COLUMNS];
    if (floats && !part->field->spec.step_count && !part->field->jacobian.needs_slopes &&
        find_columns(part, columns))
        return ls_widen_columns(transfer->streams, floats, part->field->width, part->rows.count,
                                columns),
               LS_OK;
    const double *values =
        load_output(transfer, part, own && transfer->streams, own ? own : transfer->block);
    if (values != own) ls_scatter(part->views, count, part->cells, values);
    return LS_OK;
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

static bool is_safe_throughout(const ls_transfer *transfer, const ls_field *field,
                               ls_extremes extremes) {
    float lowest, highest;
    memcpy(&lowest, &extremes.lowest, sizeof lowest),
        memcpy(&highest, &extremes.highest, sizeof highest);
    ls_tensor tensor = tensor_of(transfer, field);
    return extremes.lowest >> 31 && tensor.dtype == LS_FLOAT32 && tensor.length == LS_PER_ROW &&
           lowest >= field->all_safe[0] && highest <= field->all_safe[1];
}

static ls_status validate_entries(ls_transfer *transfer) {
    const ls_schema *schema = transfer->binding->schema;
    return sweep(transfer, schema->input_count, ls_field_count(schema), validate_piece);
}

/* Usually the response's extremes settle it, and the response need not be read. */
ls_status ls_validate(ls_transfer *transfer, ls_extremes extremes) {
    const ls_schema *schema = transfer->binding->schema;
    uint32_t first = schema->input_count;
    if (schema->length_count && each_length(transfer, validate_entries)) return LS_REJECTED;
    ls_find_output_slopes(transfer);
    while (first < ls_field_count(schema) &&
           is_safe_throughout(transfer, &schema->fields[first], extremes))
        first++;
    if (!schema->declines) return sweep(transfer, first, ls_field_count(schema), validate_piece);
    transfer->has_doubts = false;
    sweep(transfer, first, ls_field_count(schema), decline_piece);
    if (!transfer->has_doubts) return LS_OK;
    return sweep(transfer, first, ls_field_count(schema), check_trusted_piece);
}

static ls_status commit_outputs(ls_transfer *transfer) {
    const ls_schema *schema = transfer->binding->schema;
    return sweep(transfer, schema->input_count, ls_field_count(schema), commit_piece);
}

void ls_commit(ls_transfer *transfer) {
    /* Only float32 answers are streamed, and they take twice their size in a float64 field. */
    transfer->streams =
        2 * (transfer->layout.total_bytes - transfer->layout.input_bytes) >= STREAMED_BYTES;
    commit_outputs(transfer);
    each_length(transfer, commit_outputs);
    if (transfer->streams) ls_end_streaming();
}
