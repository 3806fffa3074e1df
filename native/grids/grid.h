/* The backend of a model that sees its neighbours. It cuts a block into overlapping pieces, and
 * gives each to a compiled stencil or to another backend. Axes here are in the model's order. */
#pragma once

#include "backends/backend.h"
#include "common/signature.h"

/* A value that an earlier stage gave for a nearby cell. */
typedef struct {
    uint32_t stage, plane;
    int32_t offset[LS_GRID_AXES];
} ls_tap;

/* Computes a few values for each cell, and keeps each in a plane. The planes of stage 0 are the
 * columns of the inputs. */
typedef struct {
    const ls_backend *fused; /* NULL in stage 0 */
    uint32_t plane_count, tap_count;
    const ls_tap *taps; /* its inputs, and then the operands of each convolution */
    int32_t low[LS_GRID_AXES], high[LS_GRID_AXES]; /* added to the ends of a piece */
    uint32_t depth[LS_GRID_AXES]; /* the slices that it must keep, if this axis is the slowest */
} ls_stage;

typedef struct {
    ls_dtype dtype;
    uint32_t stage_count;
    const ls_stage *stages;
    const ls_tap *outputs; /* the columns of every output tensor, in turn */
} ls_stencil;

/* How blocks with one number of axes are evaluated: by `stencil` if there is one. */
typedef struct {
    uint64_t longest[LS_GRID_AXES]; /* sides of a piece without its margin, the slowest first */
    const ls_stencil *stencil;
    /* It is given a piece with a margin, and its request's lengths are the sides of that. Each
     * tensor has its channels first. An output lacks `shrink` cells on every side. */
    const ls_backend *inner;
    uint32_t margin;
    uint32_t shrink[LS_MAX_TENSORS][LS_GRID_AXES];
} ls_grid_form;

/* Where the payload keeps one column of the model's outputs. Tensors count from the first output.
 */
typedef struct {
    uint32_t tensor, column, width;
    ls_dtype dtype;
} ls_destination;

typedef struct {
    ls_signature signature;
    ls_grid_form forms[LS_GRID_AXES]; /* for one axis, two and three */
    /* For each column of every output in turn, or NULL if the payload's outputs are the model's.
     * A later version's may differ. */
    const ls_destination *destinations;
} ls_grid;

/* `grid`, and all that it points to, must outlive the backend. */
void ls_grid_backend(ls_backend *backend, const ls_grid *grid);
