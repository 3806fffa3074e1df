#include "trust/snapshot.h"

#include <stdlib.h>
#include <string.h>

void ls_snapshot_free(ls_snapshot *snapshot) {
    ls_binding_destroy(snapshot->binding);
    free(snapshot->memory.data);
    *snapshot = (ls_snapshot){0};
}

/* Limits are compared as float32 in a float32 field, and float64 holds only some 64-bit types. */
static ls_dtype type_of_copy(ls_dtype dtype) {
    ls_dtype native = dtype & ~LS_SWAPPED;
    return native == LS_FLOAT32                         ? LS_FLOAT32
           : native == LS_FLOAT64 || ls_size(dtype) < 8 ? LS_FLOAT64
                                                        : dtype;
}

static size_t bytes_of_copy(const ls_binding *binding, uint32_t index) {
    const ls_field *field = &binding->schema->fields[index];
    if (field->own_length) return 0; /* a declined cell needs nothing of it */
    int64_t values = (field->spec.is_uniform ? 1 : binding->cells) * field->width;
    return (size_t)(values * ls_size(type_of_copy(binding->views[index].dtype)) + 63) / 64 * 64;
}

static void copy(const ls_field *field, const ls_view *from, const ls_view *to, ls_rows cells,
                 double *block) {
    if (ls_is_native_float(to->dtype)) {
        for (int64_t first = 0; first < cells.count; first += field->block_rows) {
            ls_rows some = ls_some_rows(cells, first, field->block_rows);
            ls_scatter(to, 1, some, ls_load(from, some, block));
        }
        return;
    }
    for (int64_t row = 0; row < cells.count; row++)
        for (int64_t cell = ls_cell(cells, row), i = 0; i < field->width; i++)
            memcpy(ls_element(to, cell, i), ls_element(from, cell, i), (size_t)ls_size(to->dtype));
}

bool ls_take_snapshot(ls_snapshot *snapshot, const ls_binding *binding, ls_rows cells,
                      double *block) {
    const ls_schema *schema = binding->schema;
    size_t bytes = 0;
    for (uint32_t i = 0; i < schema->input_count; i++) bytes += bytes_of_copy(binding, i);
    /* A copy keeps its cell's number, and the pages of the other cells are never touched. */
    char *next = ls_reserve(&snapshot->memory, bytes);
    if (!next || !(snapshot->binding || (snapshot->binding = ls_binding_for(schema)))) return false;
    ls_bind_part(snapshot->binding, binding);
    for (uint32_t i = 0; i < schema->input_count; next += bytes_of_copy(binding, i++)) {
        const ls_field *field = &schema->fields[i];
        if (field->own_length) continue;
        ls_view *view = &snapshot->binding->views[i];
        ls_dtype dtype = type_of_copy(view->dtype);
        ls_view_matrix(view, next, dtype, binding->cells, field->width,
                       field->spec.is_uniform ? 0 : field->width * ls_size(dtype));
        copy(field, &binding->views[i], view,
             field->spec.is_uniform ? ls_some_rows(cells, 0, 1) : cells, block);
    }
    ls_find_groups(snapshot->binding);
    return true;
}
