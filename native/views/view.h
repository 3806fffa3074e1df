/* Moves blocks of rows between strided memory, of any type, and flat float64. */
#pragma once

#include "common/dtype.h"
#include "common/vectorised.h"
#include "views/array.h"

/* `count` rows from `first`: of the list `cells`, or of the view itself if that is NULL. */
typedef struct {
    const int64_t *cells;
    int64_t first, count;
} ls_rows;

static inline int64_t ls_cell(ls_rows rows, int64_t row) {
    return rows.cells ? rows.cells[rows.first + row] : rows.first + row;
}

static inline ls_rows ls_some_rows(ls_rows rows, int64_t first, int64_t most) {
    return (ls_rows){rows.cells, rows.first + first,
                     rows.count - first < most ? rows.count - first : most};
}

/* The bytes from the first element of these axes to number `index`, counted in index order. */
static inline int64_t ls_offset(const ls_axes *axes, int64_t index) {
    int64_t offset = 0;
    for (int axis = axes->rank - 1; axis > 0; index /= axes->shape[axis--])
        offset += index % axes->shape[axis] * axes->strides[axis];
    return offset + index * axes->strides[0];
}

static inline char *ls_element(const ls_view *view, int64_t cell, int64_t component) {
    return view->data + ls_offset(&view->cells, cell) + ls_offset(&view->values, component);
}

/* Rows of `width` adjacent elements. It sets only the members that are in use, to stay cheap. */
static inline void ls_view_matrix(ls_view *view, char *data, ls_dtype dtype, int64_t rows,
                                  int64_t width, int64_t row_stride) {
    view->data = data, view->dtype = dtype, view->mask = NULL;
    view->cells.rank = view->values.rank = 1;
    view->cells.shape[0] = view->cell_count = rows, view->cells.strides[0] = row_stride;
    view->values.shape[0] = view->width = width, view->values.strides[0] = ls_size(dtype);
}

static inline bool ls_rows_are_dense(const ls_view *view) {
    return view->values.rank == 1 && view->values.strides[0] == ls_size(view->dtype);
}

/* How many of these rows lie on one line of the last cell axis. */
static inline int64_t ls_rows_in_line(const ls_view *view, ls_rows rows) {
    int64_t line = view->cells.shape[view->cells.rank - 1];
    return view->cells.rank == 1 ? rows.count
                                 : ls_some_rows(rows, 0, line - rows.first % line).count;
}

/* The rows' own memory if that is flat, aligned, unmasked and of this type. Otherwise NULL. */
static inline void *ls_flat_memory(const ls_view *view, ls_rows rows, ls_dtype dtype) {
    const ls_axes *cells = &view->cells;
    if (view->dtype != dtype || rows.cells || view->mask || !ls_rows_are_dense(view) ||
        cells->strides[cells->rank - 1] != view->width * ls_size(dtype) ||
        ls_rows_in_line(view, rows) < rows.count)
        return NULL;
    char *first = view->data + ls_offset(cells, rows.first);
    return (uintptr_t)first & (uintptr_t)(ls_size(dtype) - 1) ? NULL : first;
}

/* A wider field is not moved by its columns, whose addresses are kept on the stack. */
enum { LS_MOST_COLUMNS = 144 };
/* Finds where each column of `count` views starts, if each is a run of aligned float64. */
bool ls_find_columns(const ls_view *views, uint32_t count, ls_rows rows, double **columns);

/* Whether two views can be moved together, side by side in one block. */
bool ls_views_are_alike(const ls_view *a, const ls_view *b);

/* These move `count` views that are alike. A masked value is read as NaN, and a value that is
 * written is unmasked. Only float32, float64 and int8 can be written. */
void ls_gather(const ls_view *views, uint32_t count, ls_rows rows, double *block);
void ls_scatter(const ls_view *views, uint32_t count, ls_rows rows, const double *block);

/* Returns `block`, or the view's own memory if that is flat float64 already. */
static inline const double *ls_load(const ls_view *view, ls_rows rows, double *block) {
    const double *own = ls_flat_memory(view, rows, LS_FLOAT64);
    return own ? own : (ls_gather(view, 1, rows, block), block);
}
