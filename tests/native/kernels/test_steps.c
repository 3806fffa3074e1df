/* Programs of every step, on every build. programs.h says what is checked of each. */
#include <math.h>
#include <string.h>

#include "formulas.h"
#include "programs.h"

static uint64_t seed = 1;

static uint32_t up_to(uint32_t most) {
    return 1 + random_below(&seed, most);
}

static draft *with_input(ls_dtype dtype, uint32_t width) {
    draft *d = start_draft(&seed, dtype, random_below(&seed, 3));
    add_input(d, dtype, width, true);
    return d;
}

/* The last step's values are the output. */
static void check_last_step(draft *d, batch_sizes sizes) {
    const ls_step_spec *last = &d->steps[d->spec.step_count - 1];
    add_output(d, last->count * last->width);
    check_program(d, sizes);
}

static void add_any_shape(draft *d, ls_step_kind operation, uint32_t count, placement where) {
    uint32_t arity = up_to(15), width = 1;
    if ((int)operation <= LAST_ELEMENTWISE) arity = FORMULAS[operation].arity;
    if (operation == LS_STEP_DOT) arity *= 2;
    if (operation == LS_STEP_DOT_TILE)
        arity *= LS_TILE_ROWS + LS_TILE_COLUMNS, width = LS_TILE_ROWS * LS_TILE_COLUMNS;
    if (operation == LS_STEP_PRODUCT) width = up_to(30);
    if (operation == LS_STEP_PICK) arity = 1 + up_to(4);
    if (operation == LS_STEP_LOOKUP) arity = 1, width = up_to(5);
    if (operation == LS_STEP_TREES) count = 1, width = up_to(3);
    add_step(d, operation, count, arity, width, where);
}

/* Functions take instances in pairs, so both odd and even counts matter. */
static void check_each_operation(ls_dtype dtype) {
    for (ls_step_kind operation = LS_STEP_ADD; operation < LS_STEP_CONVOLUTION; operation++)
        for (uint32_t trial = 0; trial < 4 && operation != LS_STEP_CHECK; trial++) {
            draft *d = with_input(dtype, 9);
            if (trial == 2) d->spec.slot_count += 1500; /* which leaves one strip to a block */
            add_any_shape(d, operation, 1 + trial, trial < 2 ? NEW_SLOTS : OLD_SLOTS);
            check_last_step(d, FEW_SIZES);
        }
}

/* Every remainder, on both sides of the length from which a sum is taken in parts. */
static void check_sums(ls_dtype dtype) {
    for (uint32_t terms = 1; terms <= 20; terms++)
        for (uint32_t factors = 1; factors <= 2; factors++) {
            draft *d = with_input(dtype, 12);
            add_step(d, factors == 1 ? LS_STEP_SUM : LS_STEP_DOT, 2, terms * factors, 1, NEW_SLOTS);
            check_last_step(d, FEW_SIZES);
        }
}

/* Every size of group, with every remainder that a transpose can meet. */
static void check_small_products(ls_dtype dtype) {
    for (uint32_t inputs = 1; inputs <= 5; inputs++)
        for (uint32_t outputs = 1; outputs <= 13; outputs++) {
            draft *d = with_input(dtype, inputs);
            add_step(d, LS_STEP_PRODUCT, inputs % 2 ? 1 : up_to(3), inputs, outputs, NEW_SLOTS);
            check_last_step(d, FEW_SIZES);
        }
}

/* Cut along both axes. The activation must wait for the last slice. */
static void check_large_products(ls_dtype dtype) {
    draft *d = with_input(dtype, 3);
    add_step(d, LS_STEP_PRODUCT, 1, 3, 601, NEW_SLOTS);
    add_step(d, LS_STEP_PRODUCT, 1, 601, 211, NEW_SLOTS)->activation = LS_STEP_RELU;
    for (const kernel_build *build = builds_of(dtype); build->name; build++) {
        ls_program *program = ls_program_create(build->kernel, &d->spec);
        const ls_panel *last = &program->matrices[1].panels[program->matrices[1].panel_count - 1];
        CHECK(last->input > 0 && last->output > 0, "%s does not cut the product", build->name);
        ls_program_destroy(program);
    }
    check_last_step(d, FEW_SIZES);

    /* Small groups that add to their outputs, for more instances than a panel serves at once. */
    d = with_input(dtype, 40);
    add_step(d, LS_STEP_PRODUCT, 37, 700, 3, NEW_SLOTS)->activation = LS_STEP_LEAKY_RELU;
    check_last_step(d, FEW_SIZES);
}

/* Steps that share a matrix, as those of a recurrent layer do. */
static void check_shared_matrix(ls_dtype dtype) {
    draft *d = with_input(dtype, 7);
    for (int i = 0; i < 3; i++) add_step(d, LS_STEP_PRODUCT, 1, 7, 5, NEW_SLOTS)->index = 0;
    check_last_step(d, FEW_SIZES);
}

static void check_batch_sizes(ls_dtype dtype) {
    for (uint32_t width = 1; width <= 5; width++) {
        draft *d = with_input(dtype, width);
        add_step(d, LS_STEP_PRODUCT, 1, width, 6 - width, NEW_SLOTS);
        add_step(d, width % 2 ? LS_STEP_TANH : LS_STEP_ADD, 6 - width, 2 - width % 2, 1, OLD_SLOTS);
        check_last_step(d, EVERY_SIZE);
    }
}

static const ls_dtype INPUT_TYPES[] = {LS_FLOAT32, LS_FLOAT64, LS_BOOL8, LS_INT8,
                                       LS_INT16,   LS_INT32,   LS_INT64, LS_UINT8,
                                       LS_UINT16,  LS_UINT32,  LS_UINT64};

static void check_input_types(ls_dtype dtype) {
    for (size_t i = 0; i < sizeof INPUT_TYPES / sizeof *INPUT_TYPES; i++) {
        draft *d = start_draft(&seed, dtype, 1);
        add_input(d, INPUT_TYPES[i], 1, true);
        add_input(d, INPUT_TYPES[i], up_to(9), false);
        add_input(d, INPUT_TYPES[i], 1 + up_to(6), true);
        add_output(d, 23);
        check_program(d, FEW_SIZES);
    }
}

/* Any step reads any earlier values, and may write over any that it does not need. */
static void check_random_programs(ls_dtype dtype) {
    for (int trial = 0; trial < 60; trial++) {
        draft *d = with_input(dtype, up_to(20));
        for (uint32_t more = random_below(&seed, 3); more--;)
            add_input(d, INPUT_TYPES[random_below(&seed, 4)], up_to(6), random_below(&seed, 3));
        for (uint32_t left = up_to(MAX_STEPS); left--;) {
            ls_step_kind operation = up_to(LS_STEP_CONVOLUTION - 1);
            if (operation == LS_STEP_CHECK || random_below(&seed, 4) == 0)
                operation = LS_STEP_PRODUCT;
            uint32_t count = up_to(operation == LS_STEP_PRODUCT ? 2 : 7);
            add_any_shape(d, operation, count, random_below(&seed, 2) ? NEW_SLOTS : OLD_SLOTS);
        }
        for (uint32_t left = up_to(3); left--;) add_output(d, up_to(25));
        check_program(d, FEW_SIZES);
    }
}

/* Each row is a value, and then three conditions: two for one check, and one for another. A third
 * check compares the value with a product of it, and so fails if unused lanes mix two rows. */
static void check_refusals(ls_dtype dtype) {
    static const char *const MESSAGES[] = {"first", "second", "mixed"};
    static const double NOT_ONE[] = {0, NAN, 2, -1}, ZERO = 0;
    static const uint32_t FIRST[] = {0, 1, 0, 2}, SECOND[] = {5, 3}, THIRD[] = {5, 4}, RESULT = 5;
    const ls_step_spec steps[] = {{LS_STEP_CHECK, 2, 2, 1, 4, FIRST, .index = 0},
                                  {LS_STEP_CHECK, 1, 2, 1, 5, SECOND, .index = 1},
                                  {LS_STEP_PRODUCT, 1, 1, 1, 4, &RESULT, .index = 0},
                                  {LS_STEP_EQUAL, 1, 2, 1, 4, .operands = THIRD},
                                  {LS_STEP_CHECK, 1, 2, 1, 5, THIRD, .index = 2}};
    const void *one = dtype == LS_FLOAT32 ? (void *)&(float){1} : &(double){1};
    const ls_program_spec spec = {dtype,
                                  6,
                                  .input_count = 1,
                                  .inputs = &(ls_input_spec){dtype, 4, 0, true},
                                  .output_count = 1,
                                  .outputs = &(ls_output_spec){1, &RESULT},
                                  .step_count = 5,
                                  .steps = steps,
                                  .matrix_count = 1,
                                  .matrices = &(ls_matrix_spec){1, 1, one, &ZERO},
                                  .check_count = 3,
                                  .messages = MESSAGES};
    for (const kernel_build *build = builds_of(dtype); build->name; build++) {
        ls_program *program = ls_program_create(build->kernel, &spec);
        const size_t lanes = build->kernel->lanes,
                     block = program->block_strips * LS_STRIP_VECTORS * lanes;
        const size_t counts[] = {1, lanes, lanes + 1, 3 * lanes - 1, block + 1};
        void *input = malloc(4 * (block + 3 * lanes) * dtype),
             *output = malloc((block + 3 * lanes) * dtype);
        for (size_t c = 0; c < sizeof counts / sizeof *counts; c++) {
            size_t count = counts[c];
            for (size_t at = 0; at < 4 * count; at++) put(input, dtype, at, at % 4 ? 1 : at / 4.0);
            CHECK(!run_guarded(program, count, &input, &output, c % 2), "%zu good rows", count);
            for (size_t row = 0; row < count; row++)
                CHECK(get(output, dtype, row) == row, "row %zu", row);
            for (ptrdiff_t row = count - 1; row >= 0; row -= count > 3 * lanes ? 7 : 1) {
                size_t column = up_to(3), at = 4 * row + column;
                put(input, dtype, at, NOT_ONE[random_below(&seed, 4)]);
                const char *refusal = run_guarded(program, count, &input, &output, true);
                CHECK(refusal && strcmp(refusal, MESSAGES[column == 3]) == 0,
                      "%s passed row %td of %zu", build->name, row, count);
                put(input, dtype, at, 1);
            }
        }
        free(input), free(output);
        ls_program_destroy(program);
    }
}

int main(void) {
    for (ls_dtype dtype = LS_FLOAT32; dtype <= LS_FLOAT64; dtype += LS_FLOAT32) {
        for (const kernel_build *build = builds_of(dtype); build->name; build++)
            printf("  %s, float%d\n", build->name, 8 * dtype);
        fflush(stdout);
        check_input_types(dtype);
        check_each_operation(dtype);
        check_sums(dtype);
        check_small_products(dtype);
        check_large_products(dtype);
        check_shared_matrix(dtype);
        check_batch_sizes(dtype);
        check_random_programs(dtype);
        check_refusals(dtype);
    }
    return 0;
}
