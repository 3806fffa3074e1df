/* Every kernel build that this CPU can run, reached through the backend. */
#include <errno.h>
#include <pthread.h>

#include "backends/dense.h"
#include "dense_checks.h"
#include "kernels/placement.h"

enum { INPUTS = 9, OUTPUTS = 3, THREADS = 3 };

typedef struct {
    const ls_backend *backend;
    const void *input;
    void *output;
} tile;

static void *evaluate_tile(void *argument) {
    const tile *work = argument;
    ls_batch batch = {
        .rows = work->backend->tile_rows, .inputs = &work->input, .outputs = &work->output};
    CHECK(posix_memalign(&batch.workspace, 64, work->backend->workspace_bytes) == 0, "no memory");
    CHECK(work->backend->evaluate(work->backend->model, &batch) == LS_EVALUATED, "refused");
    free(batch.workspace);
    return NULL;
}

/* Neighbouring tiles of one tensor, at the same time. */
static void check_concurrent_tiles(const ls_backend *backend, const ls_layer *layer,
                                   ls_dtype dtype) {
    uint64_t seed = 4, rows = THREADS * backend->tile_rows;
    char *input = random_array(&seed, dtype, rows * INPUTS, 2),
         *output = malloc(rows * OUTPUTS * dtype);
    pthread_t threads[THREADS];
    tile tiles[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        size_t first = i * backend->tile_rows;
        tiles[i] =
            (tile){backend, input + first * INPUTS * dtype, output + first * OUTPUTS * dtype};
        CHECK(pthread_create(&threads[i], NULL, evaluate_tile, &tiles[i]) == 0, "no thread");
    }
    for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (size_t row = 0; row < rows; row++)
        check_row(layer, 1, dtype, input + row * INPUTS * dtype, output + row * OUTPUTS * dtype);
    free(input), free(output);
}

static void check_builds(ls_dtype dtype) {
    uint64_t seed = 3;
    ls_layer layer = random_layer(&seed, dtype, INPUTS, OUTPUTS, 0);
    ls_backend backend;
    CHECK(ls_dense_create(&backend, &layer, 1, dtype, "mmx") == ENOTSUP, "an unknown build ran");

    const ls_kernel *better = NULL;
    const char *name;
    for (size_t i = 0; (name = ls_dense_kernel_name(i)); i++) {
        CHECK(ls_dense_create(&backend, &layer, 1, dtype, name) == 0, "%s", name);
        const ls_network *network = backend.model;
        CHECK(backend.tile_rows > 0 && backend.tile_rows % network->block_rows == 0, "%s", name);
        check_kernel(name, network->kernel, strcmp(name, "avx2") == 0 ? better : NULL);
        check_concurrent_tiles(&backend, &layer, dtype);
        better = network->kernel;
        backend.destroy(backend.model);
    }
    CHECK(better && better->lanes * dtype == 16, "the portable build must come last");
    free((void *)layer.weights), free((void *)layer.bias);
}

static void check_runs_are_used_again(void) {
    enum { BLOCKS = 1000, WIDTH = 8 };
    static ls_layer layers[3 * BLOCKS];
    for (size_t i = 0; i < 3 * BLOCKS; i++)
        layers[i] = (ls_layer){WIDTH, WIDTH, .elementwise = i % 3 == 2, .adds = i % 3 == 2 ? 3 : 0};
    size_t slots;
    free(ls_place_results(layers, 3 * BLOCKS, &slots));
    CHECK(slots == 3 * WIDTH, "residual blocks take %zu slots", slots);
    for (size_t i = 0; i < 3 * BLOCKS; i++) layers[i].adds = 0;
    free(ls_place_results(layers, 3 * BLOCKS, &slots));
    CHECK(slots == 2 * WIDTH, "a chain takes %zu slots", slots);
}

int main(void) {
    check_runs_are_used_again();
    check_builds(LS_FLOAT32);
    check_builds(LS_FLOAT64);
    return 0;
}
