/* One piece of a block. It always has three axes, in the order of memory. A block with fewer has no
 * middle one, and then no slow one. */
#pragma once

#include "grids/grid.h"

enum { LS_SLOW, LS_MIDDLE, LS_FAST };

typedef struct {
    int model_axis;       /* -1 if the block lacks this axis */
    int64_t inner, halo;  /* of the block */
    int64_t first, count; /* of the piece, among the inner cells */
} ls_piece_axis;

typedef struct {
    ls_piece_axis axes[LS_GRID_AXES];
} ls_piece;

/* An entry of a list that is in the model's order. */
static inline int64_t ls_along(const ls_piece *piece, int axis, const int32_t *list) {
    return piece->axes[axis].model_axis < 0 ? 0 : list[piece->axes[axis].model_axis];
}

/* The number of the cell at this place in the piece, among a request's cells with the halo. */
static inline int64_t ls_input_cell(const ls_piece *piece, const int64_t place[LS_GRID_AXES]) {
    int64_t cell = 0;
    for (const ls_piece_axis *a = piece->axes; a < piece->axes + LS_GRID_AXES; a++)
        cell = cell * (a->inner + 2 * a->halo) + a->halo + a->first + *place++;
    return cell;
}

/* Likewise among its inner cells. */
static inline int64_t ls_output_cell(const ls_piece *piece, const int64_t place[LS_GRID_AXES]) {
    int64_t cell = 0;
    for (const ls_piece_axis *a = piece->axes; a < piece->axes + LS_GRID_AXES; a++)
        cell = cell * a->inner + a->first + *place++;
    return cell;
}

static inline uint64_t ls_whole_lines(uint64_t bytes) {
    return (bytes + 63) / 64 * 64;
}

/* The two ways to evaluate a piece, each with the workspace that it needs. */
uint64_t ls_stencil_bytes(const ls_stencil *stencil, const ls_piece *piece);
void ls_run_stencil(const ls_stencil *stencil, const ls_signature *signature, const ls_piece *piece,
                    const ls_batch *batch);

uint64_t ls_channels_first_bytes(const ls_grid_form *form, const ls_signature *signature,
                                 const ls_piece *piece);
ls_batch_status ls_run_channels_first(const ls_grid_form *form, const ls_signature *signature,
                                      const ls_piece *piece, const ls_batch *batch);
