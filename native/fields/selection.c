#include "fields/selection.h"
#include "fields/cell_axes.h"
#include "views/element.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void *ls_reserve(ls_buffer *buffer, size_t bytes) {
    if (bytes > buffer->capacity || !buffer->data) {
        free(buffer->data);
        buffer->data = malloc(buffer->capacity = bytes + bytes / 8 + 1);
    }
    return buffer->data;
}

void ls_selection_free(ls_selection *selection) {
    free(selection->list.data);
    free(selection->flags.data);
    *selection = (ls_selection){0};
}

/* With one spare entry, which the branch-free loop below may write. */
static bool reserve(ls_selection *selection, int64_t count) {
    selection->rows =
        (ls_rows){ls_reserve(&selection->list, (size_t)(count + 1) * sizeof(int64_t)), 0, count};
    return selection->rows.cells;
}

static ls_status out_of_memory(const ls_schema *schema, char *message) {
    return ls_explain(message, schema, NULL, LS_NO_RESOURCES, "",
                      "memory ran out for the list of active cells");
}

LS_VECTORISED static int64_t count_set(const char *mask, int64_t length, int64_t stride) {
    int64_t count = 0;
    for (int64_t first = 0; first < length; first += 224) {
        uint8_t part = 0; /* byte lanes count 32 cells an instruction */
        int64_t end = first + 224 < length ? first + 224 : length;
        if (stride == 1)
            for (int64_t i = first; i < end; i++) part += mask[i] != 0;
        else
            for (int64_t i = first; i < end; i++) part += mask[i * stride] != 0;
        count += part;
    }
    return count;
}

/* For a mask with wider elements, such as Fortran's, or one with several strides. */
LS_VECTORISED static void copy_as_bytes(const ls_view *mask, char *restrict bytes,
                                        double *restrict block) {
    ls_rows all = {NULL, 0, mask->cell_count};
    for (int64_t first = 0; first < all.count; first += LS_CELLS_AT_ONCE) {
        ls_rows cells = ls_some_rows(all, first, LS_CELLS_AT_ONCE);
        ls_gather(mask, 1, cells, block);
        for (int64_t i = 0; i < cells.count; i++) bytes[first + i] = (char)(int32_t)block[i];
    }
}

static ls_status from_mask(ls_selection *selection, const ls_binding *binding,
                           const ls_array *active, double *block, char *message) {
    ls_view view;
    if (ls_view_per_cell(&view, active, "active", binding, message)) return LS_BAD_FIELD;
    char *mask = view.data;
    int64_t cells = binding->cells, stride = view.cells.strides[0];
    if (view.dtype != LS_BOOL8 || view.cells.rank > 1) {
        if (!(mask = ls_reserve(&selection->flags, (size_t)cells)))
            return out_of_memory(binding->schema, message);
        copy_as_bytes(&view, mask, block);
        stride = 1;
    }
    int64_t count = count_set(mask, cells, stride);
    selection->rows = (ls_rows){NULL, 0, count};
    if (count == cells || count == 0) return LS_OK;
    if (!reserve(selection, count)) return out_of_memory(binding->schema, message);
    int64_t *list = selection->list.data, found = 0;
    for (int64_t cell = 0; cell < cells && found < count;) {
        int64_t end = cell + 32 < cells ? cell + 32 : cells;
        if (stride == 1 && end - cell == 32 && !memcmp(mask + cell, (char[32]){0}, 32)) cell = end;
        for (; cell < end && found < count; cell++) {
            list[found] = cell;
            found += mask[cell * stride] != 0;
        }
    }
    selection->rows.count = found;
    return LS_OK;
}

static ls_status refuse_repeats(ls_selection *selection, const ls_binding *binding, int64_t base,
                                char *message) {
    char *seen = ls_reserve(&selection->flags, (size_t)binding->cells);
    if (!seen) return out_of_memory(binding->schema, message);
    const int64_t *cells = selection->rows.cells;
    for (int64_t i = 0; i < selection->rows.count; i++) seen[cells[i]] = 0;
    for (int64_t i = 0; i < selection->rows.count; i++)
        if (seen[cells[i]]++)
            return ls_explain(message, binding->schema, NULL, LS_BAD_FIELD,
                              "List each cell once. A mask must be boolean.",
                              "active lists cell %" PRId64 " twice", cells[i] + base);
    return LS_OK;
}

static int64_t index_at(const ls_array *active, int64_t position) {
    const char *entry = (const char *)active->data + position * active->strides[0];
    int32_t narrow;
    int64_t wide;
    ls_whole other;
    if (active->dtype == LS_INT32) return memcpy(&narrow, entry, sizeof narrow), narrow;
    if (active->dtype == LS_INT64) return memcpy(&wide, entry, sizeof wide), wide;
    return ls_read_whole(entry, active->dtype, &other), (int64_t)other;
}

static ls_status from_indices(ls_selection *selection, const ls_binding *binding,
                              const ls_array *active, char *message) {
    if (active->rank != 1 || (binding->grid->cell_rank > 1 && active->shape[0]))
        return ls_explain(message, binding->schema, NULL, LS_BAD_FIELD,
                          "Pass a boolean mask of the cells' shape. Only cells on one axis can be "
                          "listed by number.",
                          "active holds integers, for cells on %d axes,",
                          binding->grid->cell_rank > 1 ? binding->grid->cell_rank : active->rank);
    if (!reserve(selection, active->shape[0])) return out_of_memory(binding->schema, message);
    int64_t *list = selection->list.data, base = active->is_fortran ? 1 : 0;
    int64_t cells = (binding->block ?: binding)->cells, halo = (cells - binding->cells) / 2;
    int64_t found = 0;
    bool rising = true;
    for (int64_t i = 0, previous = -1; i < active->shape[0]; i++) {
        int64_t cell = index_at(active, i);
        if (cell < base || cell - base >= cells)
            return ls_explain(
                message, binding->schema, NULL, LS_BAD_FIELD,
                base ? "The cells are numbered from 1." : "Indices count this rank's cells from 0.",
                "active lists cell %" PRId64 ", but there are %" PRId64 " cells", cell, cells);
        cell -= base + halo;
        if (cell < 0 || cell >= binding->cells) continue; /* a ghost cell */
        rising &= cell > previous;
        list[found++] = previous = cell;
    }
    selection->rows.count = found;
    return rising ? LS_OK : refuse_repeats(selection, binding, base + halo, message);
}

ls_status ls_select(ls_selection *selection, const ls_binding *binding, const ls_array *active,
                    double *block, char *message) {
    ls_status status = LS_OK;
    const char *fault = active ? ls_array_fault(active) : NULL;
    if (!active)
        selection->rows = (ls_rows){NULL, 0, binding->cells};
    else if (fault || ls_kind(active->dtype) == LS_FLOAT)
        status = ls_explain(
            message, binding->schema, NULL, LS_BAD_FIELD,
            "Pass a boolean mask with one entry a cell, or an array of cell indices.",
            "active %s%s", fault ? fault : "has dtype ", fault ? "" : ls_dtype_name(active->dtype));
    else if (ls_kind(active->dtype) == LS_BOOLEAN)
        status = from_mask(selection, binding, active, block, message);
    else
        status = from_indices(selection, binding, active, message);
    if (!selection->rows.count) ls_selection_free(selection);
    return status;
}

ls_status ls_deselect(ls_selection *selection, const ls_binding *binding, const uint8_t *marks,
                      int64_t unmarked, char *message) {
    ls_rows rows = selection->rows;
    if (!rows.cells && rows.count && !reserve(selection, unmarked))
        return out_of_memory(binding->schema, message);
    int64_t *list = selection->list.data, found = 0;
    for (int64_t row = 0; row < rows.count && found < unmarked; row++) {
        int64_t cell = ls_cell(rows, row);
        if (!rows.cells && marks[cell]) {
            const uint8_t *next = memchr(marks + cell, 0, (size_t)(rows.count - cell));
            row = cell = next - marks;
        }
        list[found] = cell;
        found += !marks[cell];
    }
    selection->rows.count = found;
    if (!found) ls_selection_free(selection);
    return LS_OK;
}
