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

/* Writes `count` values of the model's output `tensor` to the payload, from the inner cell `cell`
 * on. They are of that tensor's `column`, which is number `overall` among all outputs' columns. */
static inline void ls_write_column(const ls_grid *grid, const ls_batch *batch, uint32_t tensor,
                                   uint32_t column, uint32_t overall, int64_t cell,
                                   const void *restrict from, int64_t step, int64_t count) {
    const ls_tensor own = grid->signature.tensors[grid->signature.input_count + tensor];
    const ls_destination to = grid->destinations
                                  ? grid->destinations[overall]
                                  : (ls_destination){tensor, column, own.width, own.dtype};
    const int64_t width = to.width, first = cell * width + to.column;
    void *restrict payload = batch->outputs[to.tensor];
#define WRITE(to_type, from_type)                                                                  \
    for (int64_t i = 0; i < count; i++)                                                            \
    ((to_type *)payload)[first + i * width] = (to_type)((const from_type *)from)[i * step]
    if (own.dtype == LS_FLOAT32 && to.dtype == LS_FLOAT32)
        WRITE(float, float);
    else if (own.dtype == LS_FLOAT32)
        WRITE(double, float);
    else if (to.dtype == LS_FLOAT32)
        WRITE(float, double); /* the rank's checks find a value that has overflowed */
    else
        WRITE(double, double);
#undef WRITE
}

static inline uint64_t ls_whole_lines(uint64_t bytes) {
    return (bytes + 63) / 64 * 64;
}

/* The two ways to evaluate a piece, each with the workspace that it needs. */
uint64_t ls_stencil_bytes(const ls_stencil *stencil, const ls_piece *piece);
void ls_run_stencil(const ls_stencil *stencil, const ls_grid *grid, const ls_piece *piece,
                    const ls_batch *batch);

uint64_t ls_channels_first_bytes(const ls_grid_form *form, const ls_signature *signature,
                                 const ls_piece *piece);
ls_batch_status ls_run_channels_first(const ls_grid_form *form, const ls_grid *grid,
                                      const ls_piece *piece, const ls_batch *batch);
