#include "trust/declining.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void ls_declining_free(ls_declining *declining) {
    free(declining->by_inputs.data);
    free(declining->list.data);
    free(declining->marks.data);
    *declining = (ls_declining){0};
}

ls_status ls_check_cells(const ls_transfer *transfer, ls_rows cells, uint32_t end) {
    const ls_schema *schema = transfer->binding->schema;
    for (uint32_t index = 0; index < end; index++) {
        const ls_field *field = &schema->fields[index];
        const ls_view *view = &transfer->binding->views[index];
        bool is_input = index < schema->input_count;
        if (field->own_length) continue;
        for (int64_t first = 0; first < cells.count; first += field->block_rows) {
            ls_rows some = ls_some_rows(cells, first, field->block_rows);
            const double *values = ls_load(view, some, transfer->block);
            int64_t count = some.count * field->width, width = field->width;
            int64_t at = ls_find_not_finite(values, count, LS_FLOAT64);
            char advice[LS_ADVICE_BYTES] = "Recorded answers must be finite.";
            bool has_advice = !is_input;
            if (at < 0 && is_input &&
                (at = ls_find_out_of_bounds(field, values, count, view->dtype)) >= 0)
                ls_advise_on_bounds(advice, field, at % width, values[at]), has_advice = true;
            if (at >= 0)
                return ls_explain_value(transfer, LS_BAD_FIELD, index, ls_cell(some, at / width),
                                        at % width, values[at], has_advice ? advice : NULL);
        }
    }
    return LS_OK;
}

/* Marks the rows of one block. `*count` are those so far, and until one is, `marks` is not set. */
static void mark_invalid(ls_transfer *transfer, uint32_t index, ls_rows all, int64_t first,
                         int64_t *count) {
    const ls_field *field = &transfer->binding->schema->fields[index];
    const ls_view *view = &transfer->binding->views[index];
    ls_rows cells = ls_some_rows(all, first, field->block_rows);
    double *columns[LS_MOST_COLUMNS];
    if (field->width > 1 && field->width <= LS_MOST_COLUMNS &&
        ls_find_columns(view, 1, cells, columns) &&
        ls_are_valid_columns(field, columns, cells.count))
        return;
    const double *values = ls_load(view, cells, transfer->block);
    int64_t at = ls_find_invalid(field, values, cells.count * field->width, view->dtype);
    if (at < 0) return;
    uint8_t *marks = transfer->is_declined;
    if (!*count) {
        memset(marks, 0, (size_t)all.count);
        transfer->offence =
            (ls_offence){index, ls_cell(cells, at / field->width), at % field->width, values[at]};
    }
    for (int64_t row = at / field->width; row < cells.count; row++) {
        bool is_invalid = false;
        for (int64_t column = 0; column < field->width; column++)
            is_invalid |=
                ls_is_invalid(field, values[row * field->width + column], column, view->dtype);
        *count += is_invalid && !marks[first + row];
        marks[first + row] |= is_invalid;
    }
}

static ls_status out_of_memory(const ls_transfer *transfer) {
    return ls_explain(transfer->message, transfer->binding->schema, NULL, LS_NO_RESOURCES, "",
                      "memory ran out for the declined cells");
}

ls_status ls_declining_begin(ls_declining *declining, ls_rows rows, ls_transfer *transfer) {
    declining->input_count = 0;
    transfer->offence.cell = -1;
    if (!rows.count) return ls_declining_free(declining), LS_OK;
    transfer->is_declined = ls_reserve(&declining->marks, (size_t)rows.count);
    return transfer->is_declined ? LS_OK : out_of_memory(transfer);
}

ls_status ls_decline_inputs(ls_declining *declining, ls_selection *selection,
                            ls_transfer *transfer) {
    const ls_schema *schema = transfer->binding->schema;
    const uint8_t *marks = transfer->is_declined;
    ls_rows all = selection->rows;
    int64_t count = 0;
    for (uint32_t index = 0; index < schema->input_count; index++) {
        const ls_field *field = &schema->fields[index];
        for (int64_t first = 0; field->valid_low && first < all.count; first += field->block_rows)
            mark_invalid(transfer, index, all, first, &count);
    }
    if (!count) return LS_OK;
    int64_t *declined = ls_reserve(&declining->by_inputs, (size_t)count * sizeof *declined);
    /* A list is shortened in place. */
    int64_t *kept = all.cells ? selection->list.data
                              : ls_reserve(&selection->list, (size_t)all.count * sizeof *kept);
    if (!declined || !kept) return out_of_memory(transfer);
    selection->rows = (ls_rows){kept, 0, all.count - count};
    ls_rows cells = {declined, 0, declining->input_count = count};
    for (int64_t row = 0; row < all.count; row++)
        *(marks[row] ? declined++ : kept++) = ls_cell(all, row);
    return ls_check_cells(transfer, cells, schema->input_count);
}

int64_t *ls_list_declined(ls_declining *declining, const ls_transfer *transfer, int64_t spare) {
    int64_t count = declining->input_count;
    int64_t *list = ls_reserve(&declining->list,
                               (size_t)(count + transfer->declined_count + spare) * sizeof *list);
    if (!list) return out_of_memory(transfer), NULL;
    if (count) memcpy(list, declining->by_inputs.data, (size_t)count * sizeof *list);
    for (int64_t row = 0; transfer->declined_count && row < transfer->rows.count; row++)
        if (transfer->is_declined[row]) list[count++] = ls_cell(transfer->rows, row);
    return list;
}

ls_status ls_reject_declined(ls_transfer *declined) {
    ls_offence offence = declined->offence;
    const ls_field *field = &declined->binding->schema->fields[offence.field];
    char advice[400] = "", *end = advice;
    if (ls_is_invalid(field, offence.value, offence.component, LS_FLOAT64))
        end += sprintf(end, "That is outside its valid range [%.9g, %.9g]. ",
                       field->valid_low[offence.component], field->valid_high[offence.component]);
    sprintf(end,
            "%" PRId64 " %s declined. Pass status= (cell_status in C and Fortran) and compute such "
            "cells in the solver, or give the programme exact= or a fallback.",
            declined->rows.count, declined->rows.count > 1 ? "cells were" : "cell was");
    for (declined->bad_row = 0; ls_cell(declined->rows, declined->bad_row) != offence.cell;)
        declined->bad_row++;
    return ls_explain_value(declined, LS_REJECTED, offence.field, offence.cell, offence.component,
                            offence.value, advice);
}
