/* The cuts depend on the block's sides alone, so results never depend on who takes a piece. */
#include "grids/piece.h"

static int axis_count(const ls_identity *request) {
    return request->lengths[2] ? 3 : request->lengths[1] ? 2 : 1;
}

/* Where a request's axis lies among a piece's three. */
static int place_of(int axis, int axes) {
    return axis == axes - 1 ? LS_FAST : axis;
}

static int64_t cuts_along(const ls_grid *grid, const ls_identity *request, int axis) {
    uint64_t longest = grid->forms[axis_count(request) - 1].longest[axis];
    return (int64_t)((request->lengths[axis] - 2 * grid->signature.halo + longest - 1) / longest);
}

static uint64_t count_pieces(const void *model, const ls_identity *request) {
    uint64_t count = 1;
    for (int axis = 0; axis < axis_count(request); axis++)
        count *= (uint64_t)cuts_along(model, request, axis);
    return count;
}

/* Pieces are numbered along the slowest axis first, so that a stencil can go on into the next. */
static ls_piece piece_of(const ls_grid *grid, const ls_identity *request, int64_t number) {
    const ls_piece_axis absent = {.model_axis = -1, .inner = 1, .count = 1};
    ls_piece piece = {{absent, absent, absent}};
    for (int axes = axis_count(request), axis = 0; axis < axes; axis++) {
        int64_t halo = grid->signature.halo, inner = (int64_t)request->lengths[axis] - 2 * halo;
        int64_t cuts = cuts_along(grid, request, axis), cut = number % cuts;
        int64_t shortest = inner / cuts, longer = inner % cuts;
        piece.axes[place_of(axis, axes)] =
            (ls_piece_axis){.model_axis = request->lengths[LS_REVERSED] ? axes - 1 - axis : axis,
                            .inner = inner,
                            .halo = halo,
                            .first = cut * shortest + (cut < longer ? cut : longer),
                            .count = shortest + (cut < longer)};
        number /= cuts;
    }
    return piece;
}

static ls_batch_status evaluate(void *model, const ls_batch *batch) {
    const ls_grid *grid = model;
    const ls_grid_form *form = &grid->forms[axis_count(batch->request) - 1];
    ls_piece piece = piece_of(grid, batch->request, (int64_t)batch->piece);
    if (!form->stencil) return ls_run_channels_first(form, grid, &piece, batch);
    ls_run_stencil(form->stencil, grid, &piece, batch);
    return LS_EVALUATED;
}

static void make_room(ls_backend *backend, const ls_grid *grid, int axes, int reversed) {
    const ls_grid_form *form = &grid->forms[axes - 1];
    ls_identity largest = {.rows = 1, .lengths[LS_REVERSED] = (uint64_t)reversed};
    for (int axis = 0; axis < axes; axis++) {
        largest.lengths[axis] = form->longest[axis] + 2 * grid->signature.halo;
        largest.rows *= form->longest[axis];
    }
    ls_piece piece = piece_of(grid, &largest, 0);
    uint64_t bytes = form->stencil ? ls_stencil_bytes(form->stencil, &piece)
                                   : ls_channels_first_bytes(form, &grid->signature, &piece);
    if (bytes > backend->workspace_bytes) backend->workspace_bytes = bytes;
    if (largest.rows > backend->tile_rows) backend->tile_rows = largest.rows;
}

void ls_grid_backend(ls_backend *backend, const ls_grid *grid) {
    *backend = (ls_backend){
        .model = (void *)grid, .evaluate = evaluate, .count_pieces = count_pieces, .concurrent = 1};
    for (int axes = 1; axes <= LS_GRID_AXES; axes++) {
        if (!(grid->signature.grid_axes >> axes & 1)) continue;
        const ls_backend *inner = grid->forms[axes - 1].inner;
        if (inner && !inner->concurrent) backend->concurrent = 0;
        make_room(backend, grid, axes, 0), make_room(backend, grid, axes, 1);
    }
}
