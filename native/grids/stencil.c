/* Runs a compiled stencil over a piece, with neighbouring cells in the vector lanes.
 *
 * A slice is all cells with one index on the slowest axis. The stages move along that axis
 * together, and each keeps only its last few slices, so they stay in cache. A slice lies flat, with
 * the same pitch in every stage. A tap is then one offset, and vectors run on across the ends of
 * lines. The lanes between two lines compute values that no inner cell's answer reads. */
#include "common/dtype.h"
#include "common/vectorised.h"
#include "grids/piece.h"
#include "kernels/program.h"

#include <stdbool.h>
#include <string.h>

enum { STRIP_BYTES = 64 * LS_STRIP_VECTORS }; /* at most so much is read past a slice's end */

typedef struct {
    int64_t low[LS_GRID_AXES], high[LS_GRID_AXES], depth;
    int64_t first, cells; /* in a flat slice */
    int64_t offset, plane_bytes, slice_bytes, end;
    int64_t first_offset; /* in the list of all stages' taps and planes */
} stage_layout;

typedef struct {
    const ls_stencil *stencil;
    const ls_piece *piece;
    int64_t pitch;
    stage_layout *stages;
    /* The parts of the workspace, which starts with the kernel's. */
    uint64_t offsets_at, planes_at, bytes;
    char *planes;
    bool continues; /* the planes hold the slices that overlap with the piece before */
} layout;

static const ls_program *program_of(const ls_stage *stage) {
    return stage->fused->model;
}

static layout lay_out(const ls_stencil *stencil, const ls_piece *piece, stage_layout *stages) {
    layout made = {.stencil = stencil, .piece = piece, .stages = stages};
    uint64_t offset_count = 0;
    for (uint32_t s = 0; s < stencil->stage_count; s++) {
        const ls_stage *stage = &stencil->stages[s];
        for (int axis = 0; axis < LS_GRID_AXES; axis++) {
            stages[s].low[axis] = ls_along(piece, axis, stage->low);
            stages[s].high[axis] = ls_along(piece, axis, stage->high);
        }
        stages[s].depth = ls_along(piece, LS_SLOW, (const int32_t *)stage->depth) ?: 1;
        int64_t line =
            piece->axes[LS_FAST].count + stages[s].high[LS_FAST] - stages[s].low[LS_FAST];
        if (line > made.pitch) made.pitch = line;
        stages[s].first_offset = (int64_t)offset_count;
        offset_count += stage->tap_count + stage->plane_count;
        if (s && program_of(stage)->workspace_bytes > made.offsets_at)
            made.offsets_at = ls_whole_lines(program_of(stage)->workspace_bytes);
    }
    made.bytes = made.planes_at = made.offsets_at + ls_whole_lines(offset_count * sizeof(uint32_t));
    for (uint32_t s = 0; s < stencil->stage_count; s++) {
        stage_layout *at = &stages[s];
        at->first = at->low[LS_MIDDLE] * made.pitch + at->low[LS_FAST];
        at->cells = (piece->axes[LS_MIDDLE].count - 1 + at->high[LS_MIDDLE]) * made.pitch +
                    piece->axes[LS_FAST].count + at->high[LS_FAST] - at->first;
        /* An odd number of cache lines, so that the planes spread over the cache's sets. */
        at->plane_bytes =
            (int64_t)ls_whole_lines((uint64_t)at->cells * stencil->dtype + STRIP_BYTES) | 64;
        at->offset = (int64_t)(made.bytes - made.planes_at);
        at->slice_bytes = stencil->stages[s].plane_count * at->plane_bytes;
        at->end = at->offset + at->depth * at->slice_bytes;
        made.bytes += (uint64_t)(at->end - at->offset);
    }
    return made;
}

uint64_t ls_stencil_bytes(const ls_stencil *stencil, const ls_piece *piece) {
    stage_layout stages[stencil->stage_count];
    return lay_out(stencil, piece, stages).bytes;
}

/* In bytes from the first plane. */
static int64_t offset_of(const layout *in, ls_tap tap, int64_t slice, int64_t cell) {
    const stage_layout *at = &in->stages[tap.stage];
    slice += in->piece->axes[LS_SLOW].first + ls_along(in->piece, LS_SLOW, tap.offset) -
             at->low[LS_SLOW];
    cell += ls_along(in->piece, LS_MIDDLE, tap.offset) * in->pitch +
            ls_along(in->piece, LS_FAST, tap.offset) - at->first;
    int64_t plane = slice % at->depth * in->stencil->stages[tap.stage].plane_count + tap.plane;
    return at->offset + plane * at->plane_bytes + cell * in->stencil->dtype;
}

/* A constant step lets the compiler use vectors for the usual few columns. */
#define BY_STEP(step, loop)                                                                        \
    switch (step) {                                                                                \
    case 1:                                                                                        \
        loop(1);                                                                                   \
        break;                                                                                     \
    case 2:                                                                                        \
        loop(2);                                                                                   \
        break;                                                                                     \
    case 3:                                                                                        \
        loop(3);                                                                                   \
        break;                                                                                     \
    default:                                                                                       \
        loop(step);                                                                                \
    }

LS_VECTORISED static void read_column(void *restrict to, ls_dtype real, const void *restrict from,
                                      ls_dtype dtype, int64_t step, int64_t count) {
#define READ(to_type, from_type, step)                                                             \
    for (int64_t i = 0; i < count; i++)                                                            \
    ((to_type *)to)[i] = (to_type)((const from_type *)from)[i * (step)]
#define READ_FLOATS(step) READ(float, float, step)
#define CONVERT(code, type)                                                                        \
    case code:                                                                                     \
        if (real == LS_FLOAT32)                                                                    \
            READ(float, type, step);                                                               \
        else                                                                                       \
            READ(double, type, step);                                                              \
        break;
    if (real == LS_FLOAT32 && dtype == real) {
        BY_STEP(step, READ_FLOATS)
        return;
    }
    switch (dtype) {
        // clang-format off
        CONVERT(LS_FLOAT32, float) CONVERT(LS_FLOAT64, double) CONVERT(LS_BOOL8, uint8_t)
        CONVERT(LS_INT8, int8_t) CONVERT(LS_INT16, int16_t)
        CONVERT(LS_INT32, int32_t) CONVERT(LS_INT64, int64_t)
        CONVERT(LS_UINT8, uint8_t) CONVERT(LS_UINT16, uint16_t)
        CONVERT(LS_UINT32, uint32_t) CONVERT(LS_UINT64, uint64_t)
        default: break;
        // clang-format on
    }
}

/* A stage has one extent for all its planes, so it may reach beyond the halo where none is needed.
 */
static void read_inputs(const layout *in, const ls_signature *signature, const ls_batch *batch,
                        int64_t slice) {
    int64_t low[LS_GRID_AXES], end[LS_GRID_AXES];
    for (int axis = 0; axis < LS_GRID_AXES; axis++) {
        const ls_piece_axis *a = &in->piece->axes[axis];
        low[axis] = in->stages->low[axis], end[axis] = a->count + in->stages->high[axis];
        if (low[axis] < -a->halo - a->first) low[axis] = -a->halo - a->first;
        if (end[axis] > a->inner + a->halo - a->first) end[axis] = a->inner + a->halo - a->first;
    }
    if (slice < low[LS_SLOW] || slice >= end[LS_SLOW]) return;
    for (int64_t line = low[LS_MIDDLE]; line < end[LS_MIDDLE]; line++) {
        int64_t cell = ls_input_cell(in->piece, (int64_t[]){slice, line, low[LS_FAST]});
        char *plane =
            in->planes + offset_of(in, (ls_tap){0}, slice, line * in->pitch + low[LS_FAST]);
        for (uint32_t i = 0; i < signature->input_count; i++) {
            ls_tensor tensor = signature->tensors[i];
            int64_t step = tensor.length == LS_ONCE ? 0 : tensor.width;
            for (uint32_t column = 0; column < tensor.width; column++) {
                const char *from = batch->inputs[i];
                from += (cell * step + column) * ls_size(tensor.dtype);
                read_column(plane, in->stencil->dtype, from, tensor.dtype, step,
                            end[LS_FAST] - low[LS_FAST]);
                plane += in->stages->plane_bytes;
            }
        }
    }
}

static void write_outputs(const layout *in, const ls_grid *grid, const ls_batch *batch,
                          int64_t slice) {
    const ls_signature *signature = &grid->signature;
    for (int64_t line = 0; line < in->piece->axes[LS_MIDDLE].count; line++) {
        int64_t cell = ls_output_cell(in->piece, (int64_t[]){slice, line, 0});
        for (uint32_t i = 0, overall = 0; i < signature->output_count; i++) {
            uint32_t width = signature->tensors[signature->input_count + i].width;
            for (uint32_t column = 0; column < width; column++, overall++) {
                ls_tap tap = in->stencil->outputs[overall];
                ls_write_column(grid, batch, i, column, overall, cell,
                                in->planes + offset_of(in, tap, slice, line * in->pitch), 1,
                                in->piece->axes[LS_FAST].count);
            }
        }
    }
}

static uint32_t next_slice(const stage_layout *at, uint32_t offset) {
    int64_t next = offset + at->slice_bytes;
    return (uint32_t)(next < at->end ? next : next - at->end + at->offset);
}

static void run_stage(const layout *in, uint32_t s, int64_t slice, char *workspace) {
    const ls_stage *stage = &in->stencil->stages[s];
    const stage_layout *at = &in->stages[s];
    uint32_t *sources = (uint32_t *)(workspace + in->offsets_at) + at->first_offset;
    uint32_t *targets = sources + stage->tap_count;
    if (slice == at->low[LS_SLOW] && !in->continues)
        for (uint32_t i = 0; i < stage->tap_count; i++)
            sources[i] = (uint32_t)offset_of(in, stage->taps[i], slice, at->first);
    else
        for (uint32_t i = 0; i < stage->tap_count; i++)
            sources[i] = next_slice(&in->stages[stage->taps[i].stage], sources[i]);
    int64_t first_plane = offset_of(in, (ls_tap){.stage = s}, slice, at->first);
    for (uint32_t i = 0; i < stage->plane_count; i++)
        targets[i] = (uint32_t)(first_plane + i * at->plane_bytes);
    const ls_program *program = program_of(stage);
    program->kernel->run_planes(program, (ls_planes){in->planes, sources, targets},
                                (size_t)at->cells, workspace);
}

void ls_run_stencil(const ls_stencil *stencil, const ls_grid *grid, const ls_piece *piece,
                    const ls_batch *batch) {
    stage_layout stages[stencil->stage_count];
    layout in = lay_out(stencil, piece, stages);
    in.planes = (char *)batch->workspace + in.planes_at;
    in.continues = batch->continues && piece->axes[LS_SLOW].first;
    int64_t first = 0;
    if (!in.continues) {
        /* The unused lanes would otherwise compute on old bytes, which may be slow subnormals. */
        memset(in.planes, 0, in.bytes - in.planes_at);
        for (const stage_layout *at = stages; at < stages + stencil->stage_count; at++)
            if (at->low[LS_SLOW] - at->high[LS_SLOW] < first)
                first = at->low[LS_SLOW] - at->high[LS_SLOW];
    }
    for (int64_t answered = first; answered < piece->axes[LS_SLOW].count; answered++) {
        for (uint32_t s = 0; s < stencil->stage_count; s++) {
            int64_t slice = answered + stages[s].high[LS_SLOW];
            if (slice < stages[s].low[LS_SLOW]) continue;
            s ? run_stage(&in, s, slice, batch->workspace)
              : read_inputs(&in, &grid->signature, batch, slice);
        }
        if (answered >= 0) write_outputs(&in, grid, batch, answered);
    }
}
