#include "kernels/program.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    /* A large product is cut into panels, each with a strip's inputs in L1 and its weights in L2.
     */
    PANEL_INPUT_BYTES = 16 << 10,
    PANEL_WEIGHT_BYTES = 96 << 10,
    /* Up to this size, weights come from L2 at no cost, and a block is kept small enough for L1. */
    CACHED_WEIGHT_BYTES = 256 << 10,
    SMALLEST_L1_BYTES = 32 << 10,
    L1_WEIGHT_BYTES = 16 << 10,
    MAX_CACHED_STRIPS = 8,
    /* Past it, they come from L3 or memory, so each fetch should serve this many rows. */
    STREAMED_ROWS = 128,
    /* A tree's nodes are read at random, so many rows should visit it while it is in cache. */
    FOREST_ROWS = 1024,
    FOREST_BLOCK_BYTES = 1 << 20
};

struct ls_allocation {
    struct ls_allocation *next;
    _Alignas(16) char data[];
};

typedef struct {
    ls_program *program;
    const ls_program_spec *spec;
    size_t size, strip_rows, slot_bytes, panel_depth;
} builder;

static size_t divide_up(size_t value, size_t divisor) {
    return (value + divisor - 1) / divisor;
}

static size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Zeroed, and freed with the program. */
static void *allocate(builder *build, size_t bytes) {
    struct ls_allocation *allocation = calloc(1, sizeof *allocation + bytes);
    if (!allocation) return NULL;
    allocation->next = build->program->allocations;
    build->program->allocations = allocation;
    return allocation->data;
}

static void *copied(builder *build, const void *source, size_t bytes) {
    void *copy = allocate(build, bytes);
    return copy && bytes ? memcpy(copy, source, bytes) : copy;
}

static const uint32_t *offsets_of(builder *build, const uint32_t *slots, size_t count) {
    uint32_t *offsets = allocate(build, (count + LS_SLOT_MULTIPLE) * sizeof *offsets);
    for (size_t i = 0; offsets && i < count; i++) offsets[i] = slots[i] * build->slot_bytes;
    return offsets;
}

/* Matrices */

typedef struct {
    const ls_matrix_spec *spec;
    size_t size;
    ls_panel *next_panel;
    char *next_number;
} packer;

static const void *pack_numbers(packer *pack, const void *array, size_t first, size_t count) {
    char *copy = pack->next_number;
    pack->next_number = mempcpy(copy, (const char *)array + first * pack->size, count * pack->size);
    return copy;
}

static void pack_panel(packer *pack, ls_panel panel) {
    const ls_matrix_spec *spec = pack->spec;
    if (panel.input == 0) panel.bias = pack_numbers(pack, spec->bias, panel.output, panel.width);
    panel.last = panel.input + panel.depth == spec->height;
    panel.weights = pack->next_number;
    for (size_t column = panel.output; column < panel.output + panel.width; column += panel.group)
        for (size_t row = panel.input; row < panel.input + panel.depth; row++)
            pack_numbers(pack, spec->weights, row * spec->width + column, panel.group);
    *pack->next_panel++ = panel;
}

/* Groups differ in size by at most one: a small last group would wait on its own latency. */
static void pack_slice(packer *pack, ls_panel panel, size_t max_group) {
    size_t width = panel.width, groups = divide_up(width, max_group);
    panel.group = width / groups + 1;
    panel.width = width % groups * panel.group;
    if (panel.width) pack_panel(pack, panel);
    panel.output += panel.width;
    panel.group--;
    panel.width = width - panel.width;
    pack_panel(pack, panel);
}

static size_t weight_bytes(const builder *build, const ls_matrix_spec *spec) {
    return ((size_t)spec->height + 1) * spec->width * build->size;
}

static bool add_matrix(builder *build, const ls_matrix_spec *spec, ls_matrix *matrix) {
    *matrix = (ls_matrix){.height = spec->height, .width = spec->width};
    if (!spec->bias) {
        size_t bytes = (size_t)spec->height * spec->width * build->size;
        return (matrix->table = copied(build, spec->weights, bytes));
    }
    size_t max_group = build->program->kernel->max_group;
    size_t depth_slices = divide_up(spec->height, build->panel_depth);
    size_t depth = divide_up(spec->height, depth_slices);
    size_t groups = divide_up(spec->width, max_group);
    size_t width_slices = divide_up(groups, PANEL_WEIGHT_BYTES / (depth * max_group * build->size));
    size_t width = divide_up(groups, width_slices) * max_group;

    ls_panel *panels = allocate(build, 2 * depth_slices * width_slices * sizeof *panels);
    packer pack = {spec, build->size, panels, allocate(build, weight_bytes(build, spec))};
    if (!panels || !pack.next_number) return false;
    for (uint32_t input = 0; input < spec->height; input += depth)
        for (uint32_t output = 0; output < spec->width; output += width)
            pack_slice(&pack,
                       (ls_panel){.input = input,
                                  .depth = smaller(depth, spec->height - input),
                                  .output = output,
                                  .width = smaller(width, spec->width - output)},
                       max_group);
    matrix->panels = panels;
    matrix->panel_count = pack.next_panel - panels;
    bool in_l1 = weight_bytes(build, spec) <= L1_WEIGHT_BYTES;
    matrix->uses_per_panel = in_l1 ? 2 : STREAMED_ROWS / build->strip_rows;
    return true;
}

/* The whole */

static bool add_forest(builder *build, const ls_forest_spec *spec, ls_forest *forest) {
    const ls_kernel *kernel = build->program->kernel;
    char *memory = allocate(build, ls_forest_bytes(spec, kernel->dtype));
    ls_forest_target target = {kernel->dtype, kernel->lanes, build->slot_bytes};
    return memory && ls_forest_lay_out(forest, spec, target, memory);
}

static bool add_step(builder *build, const ls_step_spec *spec, ls_step *step) {
    *step = *spec;
    step->target *= build->slot_bytes;
    step->operands = offsets_of(build, spec->operands, (size_t)spec->count * spec->arity);
    if (spec->operation != LS_STEP_AFFINE) return step->operands;
    step->numbers = copied(build, spec->numbers, 3 * (size_t)spec->count * build->size);
    return step->operands && step->numbers;
}

static bool add_output(builder *build, const ls_output_spec *spec, ls_output_spec *output) {
    *output = (ls_output_spec){spec->width, offsets_of(build, spec->slots, spec->width)};
    return output->slots;
}

static bool add_message(builder *build, const char *const *text, const char **message) {
    return (*message = copied(build, *text, strlen(*text) + 1));
}

#define ADD_EACH(type, member, count, add)                                                         \
    do {                                                                                           \
        type *items = allocate(build, spec->count * sizeof *items);                                \
        if (!(program->member = items)) return false;                                              \
        for (size_t i = 0; i < spec->count; i++)                                                   \
            if (!add(build, &spec->member[i], &items[i])) return false;                            \
    } while (0)

static bool add_all(builder *build) {
    const ls_program_spec *spec = build->spec;
    ls_program *program = build->program;
    ADD_EACH(ls_step, steps, step_count, add_step);
    ADD_EACH(ls_matrix, matrices, matrix_count, add_matrix);
    ADD_EACH(ls_forest, forests, forest_count, add_forest);
    ADD_EACH(ls_output_spec, outputs, output_count, add_output);
    ADD_EACH(const char *, messages, check_count, add_message);
    ls_input_spec *inputs = copied(build, spec->inputs, spec->input_count * sizeof *inputs);
    for (size_t i = 0; inputs && i < spec->input_count; i++)
        inputs[i].first_slot *= build->slot_bytes;
    program->inputs = inputs;
    program->constants = copied(build, spec->constants, spec->constant_count * build->size);
    return inputs && program->constants;
}

static size_t l1_bytes(void) {
    long reported = sysconf(_SC_LEVEL1_DCACHE_SIZE);
    return reported > SMALLEST_L1_BYTES ? reported : SMALLEST_L1_BYTES;
}

/* The size of a block changes no result, so it may follow the CPU. */
static size_t strips_in_block(const builder *build) {
    const ls_program_spec *spec = build->spec;
    size_t strip_bytes = build->program->strip_bytes;
    size_t strips = MAX_CACHED_STRIPS, room = l1_bytes() - L1_WEIGHT_BYTES;
    if (spec->forest_count) strips = FOREST_ROWS / build->strip_rows, room = FOREST_BLOCK_BYTES;
    while (strips > 1 && strips * strip_bytes > room) strips /= 2;

    /* A product with many instances already uses each weight many times. */
    size_t streamed_strips = STREAMED_ROWS / build->strip_rows, all_weight_bytes = 0;
    for (size_t m = 0; m < spec->matrix_count; m++)
        if (spec->matrices[m].bias) all_weight_bytes += weight_bytes(build, &spec->matrices[m]);
    double work = 0, streamed_work = 0;
    for (const ls_step_spec *step = spec->steps; step < spec->steps + spec->step_count; step++) {
        if (step->operation != LS_STEP_PRODUCT && step->operation != LS_STEP_CONVOLUTION) continue;
        double products = (double)step->count * step->arity * step->width;
        work += products;
        if (step->count < streamed_strips) streamed_work += products;
    }
    bool streams = all_weight_bytes > CACHED_WEIGHT_BYTES && 4 * streamed_work > work;
    return streams ? larger(strips, streamed_strips) : strips;
}

ls_program *ls_program_create(const ls_kernel *kernel, const ls_program_spec *spec) {
    ls_program *program = malloc(sizeof *program);
    if (!program) return NULL;
    size_t strip_rows = LS_STRIP_VECTORS * kernel->lanes;
    builder build = {program, spec, kernel->dtype, strip_rows, strip_rows * kernel->dtype, 0};
    build.panel_depth = PANEL_INPUT_BYTES / build.slot_bytes;
    if (spec->step_count && spec->steps->operation == LS_STEP_CONVOLUTION)
        build.panel_depth *= 2; /* neighbouring taps share their cache lines */
    *program = (ls_program){.kernel = kernel,
                            .strip_bytes = spec->slot_count * build.slot_bytes,
                            .constant_count = spec->constant_count,
                            .input_count = spec->input_count,
                            .output_count = spec->output_count,
                            .step_count = spec->step_count};
    if (!add_all(&build)) {
        ls_program_destroy(program);
        return NULL;
    }
    size_t widest = 0;
    for (size_t i = 0; i < spec->input_count; i++) widest = larger(widest, spec->inputs[i].width);
    for (size_t i = 0; i < spec->output_count; i++) widest = larger(widest, spec->outputs[i].width);
    program->block_strips = strips_in_block(&build);
    program->workspace_bytes =
        program->block_strips * program->strip_bytes + widest * build.slot_bytes + LS_PIECE_BYTES;
    return program;
}

void ls_program_destroy(ls_program *program) {
    for (struct ls_allocation *next, *each = program->allocations; each; each = next) {
        next = each->next;
        free(each);
    }
    free(program);
}
