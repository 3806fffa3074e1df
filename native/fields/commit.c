/* Checks all of a response's outputs, and then writes them to the solver's fields. */
#include "fields/jacobian.h"
#include "fields/narrow.h"
#include "fields/sweep.h"
#include "views/streaming.h"

#include <stdio.h>
#include <string.h>

/* More than a rank's share of the last-level cache on a full node, by far. */
static const uint64_t STREAMED_BYTES = 8 << 20;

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
    return ls_check_bounds(transfer, part, load_output(transfer, part, false, transfer->block));
}

static ls_status validate_piece(ls_transfer *transfer, const piece *part) {
    if (is_safe(part)) return LS_OK;
    const double *values = load_output(transfer, part, false, transfer->block);
    int64_t at = ls_find_not_finite(values, part->values, part->views->dtype);
    if (at < 0) return ls_check_bounds(transfer, part, values);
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
    return ls_refuse_value(transfer, part, at, is_finite(answer) ? value : answer, advice);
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

static bool is_safe_throughout(const ls_transfer *transfer, const ls_field *field,
                               ls_extremes extremes) {
    float lowest, highest;
    memcpy(&lowest, &extremes.lowest, sizeof lowest),
        memcpy(&highest, &extremes.highest, sizeof highest);
    ls_tensor tensor = ls_tensor_for(transfer, field);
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
