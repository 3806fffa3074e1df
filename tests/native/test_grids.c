/* Blocks of any size and order, cut into pieces, against a plain loop over their cells.
 *
 * The model has two layers, whose taps and weights are random. Every number is a small whole one,
 * so the answers are exact. It runs as a stencil on each kernel build, and as an inner backend. */
#include "backends/fused.h"
#include "check.h"
#include "grids/grid.h"

#include <math.h>
#include <string.h>

/* The inputs are two columns and a uniform number. Each layer gives PLANES values. */
enum { COLUMNS = 2, PLANES = 3, LAYERS = 2, TAPS = 6, REACH = 2, ROUNDS = 40 };

typedef struct {
    int axes;
    ls_tap taps[LAYERS][TAPS];
    double weights[LAYERS][TAPS + 1][PLANES]; /* the last row is the bias */
} network;

typedef struct {
    const double *cell;
    int64_t strides[LS_GRID_AXES], column_stride; /* in the model's order */
    double uniform;
} place;

static uint64_t seed = 18;

static int random_within(int limit) {
    return (int)random_below(&seed, 2 * (uint32_t)limit + 1) - limit;
}

static network random_network(int axes) {
    network net = {.axes = axes};
    for (uint32_t layer = 0; layer < LAYERS; layer++)
        for (int i = 0; i <= TAPS; i++) {
            for (int j = 0; j < PLANES; j++) net.weights[layer][i][j] = random_within(3);
            if (i == TAPS) break;
            ls_tap *tap = &net.taps[layer][i];
            tap->stage = i < 2 ? 0 : layer, tap->plane = random_below(&seed, PLANES);
            for (int axis = 0; axis < axes; axis++)
                tap->offset[axis] = random_within((int)(1 + layer - tap->stage));
        }
    return net;
}

static double value_of(const network *net, uint32_t stage, uint32_t plane, place at) {
    if (!stage) return plane < COLUMNS ? at.cell[plane * at.column_stride] : at.uniform;
    double sum = net->weights[stage - 1][TAPS][plane];
    for (int i = 0; i < TAPS; i++) {
        ls_tap tap = net->taps[stage - 1][i];
        place near = at;
        for (int axis = 0; axis < net->axes; axis++)
            near.cell += tap.offset[axis] * at.strides[axis];
        sum += net->weights[stage - 1][i][plane] * value_of(net, tap.stage, tap.plane, near);
    }
    return stage < LAYERS && sum < 0 ? 0 : sum;
}

static void put(void *array, ls_dtype dtype, int64_t index, double value) {
    if (dtype == LS_FLOAT32)
        ((float *)array)[index] = (float)value;
    else
        ((double *)array)[index] = value;
}

static double get(const void *array, ls_dtype dtype, int64_t index) {
    return dtype == LS_FLOAT32 ? ((const float *)array)[index] : ((const double *)array)[index];
}

static int is_inner(const uint64_t *sides, int axes, int64_t cell, int64_t halo) {
    for (int axis = axes; axis--; cell /= (int64_t)sides[axis]) {
        int64_t index = cell % (int64_t)sides[axis];
        if (index < halo || index >= (int64_t)sides[axis] - halo) return 0;
    }
    return 1;
}

static void set_strides(place *at, const uint64_t *sides, int axes, int64_t step, int reversed) {
    for (int axis = axes; axis--; step *= (int64_t)sides[axis])
        at->strides[reversed ? axes - 1 - axis : axis] = step;
}

/* With the channels first. Its first output shrinks, and its second is padded with NaN. */
static ls_batch_status evaluate_inner(void *model, const ls_batch *batch) {
    const network *net = model;
    int64_t cells = (int64_t)batch->rows, written = 0;
    place at = {batch->inputs[0], .column_stride = cells, *(const float *)batch->inputs[1]};
    set_strides(&at, batch->request->lengths, net->axes, 1, 0);
    double *shrunk = batch->outputs[0], *padded = batch->outputs[1];
    for (int64_t cell = 0; cell < cells; cell++, at.cell++) {
        int is_known = is_inner(batch->request->lengths, net->axes, cell, REACH);
        if (is_known) shrunk[written++] = value_of(net, LAYERS, 0, at);
        for (uint32_t plane = 1; plane < PLANES; plane++)
            padded[(plane - 1) * cells + cell] = is_known ? value_of(net, LAYERS, plane, at) : NAN;
    }
    return LS_EVALUATED;
}

/* The first layer reads the planes in place, and the second has its taps copied in. */
static void compile_layer(ls_backend *fused, const network *net, uint32_t layer, ls_dtype dtype,
                          const char *kernel) {
    enum { FIRST_INPUT = 4, TARGET = 12 };
    double weights[(TAPS + 1) * PLANES], zero = 0;
    for (int i = 0; i < (TAPS + 1) * PLANES; i++)
        put(weights, dtype, i, net->weights[layer][i / PLANES][i % PLANES]);
    uint32_t operands[TAPS];
    for (uint32_t i = 0; i < TAPS; i++) operands[i] = layer ? FIRST_INPUT + i : 0;
    ls_step_spec step = {
        layer ? LS_STEP_PRODUCT : LS_STEP_CONVOLUTION,    1, TAPS, PLANES, TARGET, operands,
        .activation = layer ? LS_STEP_NONE : LS_STEP_RELU};
    ls_matrix_spec matrix = {TAPS, PLANES, weights, (char *)weights + TAPS * PLANES * dtype};
    ls_program_spec spec = {
        .dtype = dtype,
        .slot_count = TARGET + PLANES,
        .constant_count = 1,
        .input_count = layer,
        .output_count = 1,
        .step_count = 1,
        .matrix_count = 1,
        .constants = &zero,
        .inputs = &(ls_input_spec){dtype, TAPS, FIRST_INPUT, 1},
        .outputs = &(ls_output_spec){PLANES, (uint32_t[]){TARGET, TARGET + 1, TARGET + 2}},
        .steps = &step,
        .matrices = &matrix,
        .cost = TAPS * PLANES};
    CHECK(ls_fused_create(fused, &spec, kernel) == 0, "%s", kernel);
}

/* A stage spans what the later ones read, and keeps slices back to its last reader. */
static void find_extents(ls_stage *stages, int axes) {
    for (int axis = 0; axis < axes; axis++) {
        stages[LAYERS].depth[axis] = 1;
        for (uint32_t s = LAYERS; s--;) {
            int32_t low = INT32_MAX, high = INT32_MIN, oldest = INT32_MAX;
            for (const ls_stage *reader = stages + s + 1; reader <= stages + LAYERS; reader++)
                for (const ls_tap *tap = reader->taps; tap < reader->taps + TAPS; tap++) {
                    if (tap->stage != s) continue;
                    int32_t first = reader->low[axis] + tap->offset[axis];
                    int32_t last = reader->high[axis] + tap->offset[axis];
                    if (first < low) low = first;
                    if (last > high) high = last;
                    if (last < oldest) oldest = last;
                }
            stages[s].low[axis] = low, stages[s].high[axis] = high;
            stages[s].depth[axis] = (uint32_t)(high - oldest + 1);
        }
    }
}

/* Each array has just its size, so that a sanitizer sees a stray access. */
static void check_block(const network *net, ls_grid_form form, ls_dtype dtype, int reversed,
                        const char *name) {
    const int axes = net->axes;
    const uint32_t halo = REACH + random_below(&seed, 2);
    ls_identity request = {.rows = 1, .lengths[LS_REVERSED] = (uint64_t)reversed};
    int64_t cells = 1;
    for (int axis = 0; axis < axes; axis++) {
        uint32_t most = axis == axes - 1 ? 150 / (uint32_t)(axes * axes) : 7;
        uint32_t inner = 1 + random_below(&seed, most);
        form.longest[axis] = 1 + random_below(&seed, most);
        request.rows *= inner, cells *= (int64_t)(request.lengths[axis] = inner + 2 * halo);
    }
    ls_grid grid = {.signature = {.input_count = 2,
                                  .output_count = 2,
                                  .tensors = {{LS_FLOAT64, COLUMNS, LS_WHOLE_BLOCK},
                                              {LS_FLOAT32, 1, LS_ONCE},
                                              {dtype, 1, LS_PER_ROW},
                                              {dtype, PLANES - 1, LS_PER_ROW}},
                                  .grid_axes = 1u << axes,
                                  .halo = halo}};
    grid.forms[axes - 1] = form;
    ls_backend backend;
    ls_grid_backend(&backend, &grid);

    double *block = malloc((size_t)cells * COLUMNS * sizeof *block);
    for (int64_t i = 0; i < cells * COLUMNS; i++) block[i] = random_within(50);
    float uniform = 7;
    void *outputs[2];
    for (size_t i = 0; i < 2; i++) {
        size_t bytes = request.rows * grid.signature.tensors[2 + i].width * dtype;
        outputs[i] = memset(malloc(bytes), 0xff, bytes);
    }
    ls_batch batch = {&request, request.rows, (const void *[]){block, &uniform}, outputs,
                      .threads = 1};
    CHECK(posix_memalign(&batch.workspace, 64, backend.workspace_bytes) == 0, "no memory");
    for (batch.piece = backend.count_pieces(backend.model, &request); batch.piece--;) {
        memset(batch.workspace, 0xff, backend.workspace_bytes);
        CHECK(backend.evaluate(backend.model, &batch) == LS_EVALUATED, "%s", name);
    }

    place at = {block, .column_stride = 1, uniform};
    set_strides(&at, request.lengths, axes, COLUMNS, reversed);
    for (int64_t cell = 0, row = 0; cell < cells; cell++, at.cell += COLUMNS) {
        if (!is_inner(request.lengths, axes, cell, halo)) continue;
        for (uint32_t plane = 0; plane < PLANES; plane++) {
            double wanted = value_of(net, LAYERS, plane, at);
            double found =
                get(outputs[!!plane], dtype, plane ? row * (PLANES - 1) + plane - 1 : row);
            CHECK(found == wanted, "%s, %d axes, reversed %d: cell %ld is %g, not %g", name, axes,
                  reversed, (long)cell, found, wanted);
        }
        row++;
    }
    free(block), free(outputs[0]), free(outputs[1]), free(batch.workspace);
}

static void check_stencil(const network *net, ls_dtype dtype, int reversed, const char *kernel) {
    ls_backend fused[LAYERS];
    ls_stage stages[1 + LAYERS] = {{.plane_count = PLANES}};
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        compile_layer(&fused[layer], net, layer, dtype, kernel);
        stages[1 + layer] = (ls_stage){&fused[layer], PLANES, TAPS, .taps = net->taps[layer]};
    }
    find_extents(stages, net->axes);
    ls_tap outputs[PLANES];
    for (uint32_t i = 0; i < PLANES; i++) outputs[i] = (ls_tap){LAYERS, .plane = i};
    ls_stencil stencil = {dtype, 1 + LAYERS, stages, outputs};
    check_block(net, (ls_grid_form){.stencil = &stencil}, dtype, reversed, kernel);
    for (int layer = 0; layer < LAYERS; layer++) fused[layer].destroy(fused[layer].model);
}

int main(void) {
    for (int round = 0; round < ROUNDS; round++)
        for (int axes = 1; axes <= LS_GRID_AXES; axes++) {
            network net = random_network(axes);
            int reversed = round % 2;
            const char *kernel;
            for (size_t i = 0; (kernel = ls_fused_kernel_name(i)); i++)
                check_stencil(&net, round & 2 ? LS_FLOAT32 : LS_FLOAT64, reversed, kernel);
            ls_backend inner = {&net, .evaluate = evaluate_inner};
            ls_grid_form form = {
                .inner = &inner, .margin = REACH, .shrink = {{REACH, REACH, REACH}}};
            check_block(&net, form, LS_FLOAT64, reversed, "the inner backend");
        }
    return 0;
}
