/* The walk over fields and blocks of rows that pack.c and commit.c share. It is inlined into each
 * pass, so that the pass's step is a direct call. */
#pragma once

#include "fields/transfer.h"

/* All fields take their turn on this many rows, so that a joined tensor is swept only once. */
enum { SWEEP_ROWS = 384 };
/* A block ends with its line of a grid, and so is evenly spaced, unless the lines are this short.
 */
enum { SHORT_LINE = 24 };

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

/* In transfer.c. `at` counts the piece's values. */
ls_status ls_refuse_value(ls_transfer *transfer, const piece *part, int64_t at, double value,
                          const char *advice);
/* Refuses a value that is out of bounds, or marks its row if the field has a fallback. */
ls_status ls_check_bounds(ls_transfer *transfer, const piece *part, const double *values);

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
    if (ls_tensor_for(transfer, field).length == LS_ONCE) rows.count = !rows.first;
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
static inline ls_transfer all_rows(const ls_transfer *transfer, const ls_binding *binding,
                                   uint32_t own_length) {
    ls_transfer all = *transfer;
    all.binding = binding, all.own_length = own_length;
    all.rows =
        (ls_rows){NULL, 0, own_length ? (int64_t)binding->lengths[own_length - 1] : binding->cells};
    all.declined_count = all.fallback_count = 0;
    return all;
}

/* Does a pass once for each of the programme's lengths. */
static inline ls_status each_length(const ls_transfer *transfer, ls_status pass(ls_transfer *)) {
    const ls_binding *binding = transfer->binding;
    ls_status status = LS_OK;
    for (uint32_t i = 1; !status && binding->cells && i <= binding->schema->length_count; i++) {
        ls_transfer entries = all_rows(transfer, binding, i);
        status = pass(&entries);
    }
    return status;
}

static inline bool is_finite(double x) {
    return __builtin_isfinite(x);
}

static inline bool find_columns(const piece *part, double *columns[LS_MOST_COLUMNS]) {
    const ls_field *field = part->field;
    return field->width > 1 && field->width <= LS_MOST_COLUMNS && part->rows.count >= 4 &&
           ls_find_columns(part->views, field->member_count, part->cells, columns);
}
