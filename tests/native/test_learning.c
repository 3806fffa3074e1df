/* Declined cells, samples and versions, on two ranks whose model is swapped as they exchange.
 *
 * Version v answers y = (v + 1) x, and NaN for x = 3. It is trusted up to x = 12. The exact
 * programme answers y = -x, and lacks the input `wide`, which is larger than any of its blocks.
 */
#include "backends/adapter.h"
#include "backends/processes.h"
#include "backends/reservoir.h"
#include "rig.h"

#include <math.h>
#include <sys/mman.h>

enum { RANKS = 2, CELLS = 24, WIDE = 1800, VERSIONS = 12, SAMPLES = 50, BATCH = 4 };
enum { SAMPLE_WIDTH = 1 + 1 + WIDE + 1, EXACT_TILE = 5, MOST_STEPS = 100000 };
enum { MODEL, EXACT, RESERVOIR, PROGRAMMES };

#define ROWS(dtype, width)                                                                         \
    { dtype, width, LS_PER_ROW }
static const ls_signature signatures[] = {
    {1, 1, 1, {ROWS(LS_FLOAT64, 1 + WIDE), ROWS(LS_FLOAT64, 1)}, .alignment = 0},
    {2, 1, 1, {ROWS(LS_FLOAT64, 1), ROWS(LS_FLOAT64, 1)}, .alignment = 0},
    {3, 1, 1, {ROWS(LS_FLOAT64, SAMPLE_WIDTH), ROWS(LS_FLOAT64, 1)}, .alignment = 0}};
/* That of the odd versions. */
static const ls_signature narrow = {
    1, 2, 1, {ROWS(LS_FLOAT32, WIDE), ROWS(LS_FLOAT32, 1), ROWS(LS_FLOAT32, 1)}, .alignment = 0};

static ls_port_spec specs[PROGRAMMES];
static int64_t first_indices[VERSIONS];
static uint8_t versions_used[RANKS][MOST_STEPS];
static _Atomic int64_t steps_done[RANKS], last_step = MOST_STEPS - 1, exact_cells, recorded_cells;

static double predicted(double x, double factor) {
    return x == 3 ? NAN : factor * x;
}

static ls_batch_status evaluate_wide(void *factor, const ls_batch *batch) {
    const double *rows = batch->inputs[0];
    for (uint64_t i = 0; i < batch->rows; i++)
        ((double *)batch->outputs[0])[i] = predicted(rows[i * (1 + WIDE)], *(double *)factor);
    return LS_EVALUATED;
}

static ls_batch_status evaluate_narrow(void *factor, const ls_batch *batch) {
    const float *wide = batch->inputs[0], *x = batch->inputs[1];
    for (uint64_t i = 0; i < batch->rows; i++) {
        CHECK(wide[i * WIDE + WIDE - 1] == x[i] + 1, "row %d", (int)i);
        ((float *)batch->outputs[0])[i] = (float)predicted(x[i], *(double *)factor);
    }
    return LS_EVALUATED;
}

static ls_batch_status evaluate_exact(void *unused, const ls_batch *batch) {
    for (uint64_t i = 0; !unused && i < batch->rows; i++)
        ((double *)batch->outputs[0])[i] = -((const double *)batch->inputs[0])[i];
    return LS_EVALUATED;
}

static void *serve_exact(void *process) {
    const ls_process_spec *p = process;
    ls_serve_tiles(&(ls_backend){.evaluate = evaluate_exact}, &signatures[EXACT], EXACT_TILE,
                   p->socket, p->memfd);
    return NULL;
}

typedef struct {
    double *factor;
    ls_backend backend;
} version;

static version version_open(int number) {
    double *factor = malloc(sizeof *factor);
    *factor = number + 1;
    version v = {factor, {factor, evaluate_wide, .tile_rows = 7, .concurrent = number % 3 > 0}};
    static const ls_field_places places[] = {
        {{0, 1}, {0, 0}, 1}, {{0, 0}, {1, 0}, WIDE}, {{1, 2}, {0, 0}, 1}};
    ls_backend inner = v.backend;
    inner.evaluate = evaluate_narrow;
    CHECK(number % 2 == 0 ||
              ls_adapter_backend(&v.backend, &inner, &signatures[MODEL], &narrow, places, 3),
          "no memory");
    return v;
}

static void version_close(version v) {
    if (v.backend.destroy) v.backend.destroy(v.backend.model);
    free(v.factor);
}

static void finish(ls_request *request, ls_status status) {
    while (status == LS_WAITING) status = ls_request_resume(request);
    CHECK(status == LS_OK, "%s", ls_request_message(request));
}

static rank open_port(int programme, uint32_t number) {
    return rank_open(&(rig){.port_spec = specs[programme]}, number);
}

static void bind_arrays(rank *k, const ls_array *arrays) {
    char message[LS_MESSAGE_BYTES];
    CHECK(ls_bind(k->binding, arrays, message) == LS_OK, "%s", message);
}

static void send_samples(ls_port *port, rank *samples) {
    double rows[BATCH * SAMPLE_WIDTH], thresholds[BATCH] = {1};
    for (int64_t count; (count = ls_port_take_samples(port, rows, BATCH, *thresholds));) {
        bind_arrays(samples, (ls_array[]){matrix(rows, LS_FLOAT64, count, SAMPLE_WIDTH),
                                          matrix(thresholds, LS_FLOAT64, count, 1)});
        finish(samples->request, ls_exchange(samples->request, samples->binding, NULL, 0, -1));
    }
}

typedef struct {
    double x[CELLS], wide[CELLS][WIDE], y[CELLS];
    int8_t status[CELLS];
} fields;

/* In a third of the steps no cell is declined, and in another third all are. */
static double x_of(int64_t step, int cell) {
    return (double)(step % 3 == 0 ? 4 + cell % 8 : step % 3 == 1 ? 13 + cell : (step + cell) % 16);
}

static void take_step(rank *k, fields *f, int64_t step) {
    for (int i = 0; i < CELLS; i++) f->wide[i][WIDE - 1] = (f->x[i] = x_of(step, i)) + 1;
    ls_array status = {f->status, LS_INT8, 1, {CELLS}, .strides = {1}};
    ls_cells cells = {.status = &status};
    if (step % 2) {
        finish(k->request, ls_submit(k->request, k->binding, &cells, 0, step));
        for (int i = 0; i < CELLS; i++) f->x[i] = f->wide[i][WIDE - 1] = NAN;
        finish(k->request, ls_wait(k->request));
    } else {
        finish(k->request, ls_exchange(k->request, k->binding, &cells, 0, step));
    }
    double factor = (double)ls_port_count(k->port).version + 1;
    for (int i = 0; i < CELLS; i++) {
        double x = x_of(step, i);
        bool is_exact = x == 3 || x > 12;
        CHECK(f->status[i] == (is_exact ? LS_CELL_EXACT : LS_CELL_MODEL) &&
                  f->y[i] == (is_exact ? -x : factor * x),
              "step %d, cell %d", (int)step, i);
        exact_cells += is_exact;
    }
}

static void check_history(ls_port *port, int64_t steps) {
    enum { WIDTH = LS_HISTORY_ERRORS + 2 };
    double rows[LS_MOST_PERIODS][WIDTH], sums[WIDTH] = {0};
    for (int64_t row = ls_port_history(port, *rows); row--;)
        for (int i = 0; i < WIDTH; i++) sums[i] += rows[row][i];
    double *cells = sums + LS_HISTORY_CELLS,
           share = sums[LS_HISTORY_AUDITED] / cells[LS_CELL_MODEL];
    CHECK(cells[LS_CELL_MODEL] + cells[LS_CELL_EXACT] == (double)(steps * CELLS), "cells");
    CHECK(share > 0.3 && share < 0.7, "%g of the cells were audited", share);
    /* Each error is (v + 2) x, against x. */
    double ratio = sums[LS_HISTORY_ERRORS] / sums[LS_HISTORY_ERRORS + 1];
    CHECK(ratio >= 4 && ratio <= (VERSIONS + 1) * (VERSIONS + 1), "%g", ratio);
}

static void *run_rank(void *given) {
    uint32_t number = (uint32_t)(uintptr_t)given;
    rank k = open_port(MODEL, number), samples = open_port(RESERVOIR, number);
    fields *f = calloc(1, sizeof *f);
    ls_array arrays[] = {matrix(f->x, LS_FLOAT64, CELLS, 1),
                         matrix(f->wide, LS_FLOAT64, CELLS, WIDE),
                         matrix(f->y, LS_FLOAT64, CELLS, 1)};
    bind_arrays(&k, arrays);
    int64_t step = 0;
    for (; step <= last_step; steps_done[number] = ++step) {
        EVENTUALLY(steps_done[!number] + 3 > step || step > last_step);
        take_step(&k, f, step);
        versions_used[number][step] = (uint8_t)ls_port_count(k.port).version;
        if (step % 6 == 4) { /* all its answers are exact, and its inputs are still there */
            char message[LS_MESSAGE_BYTES];
            const ls_array *each[] = {arrays, arrays + 1, arrays + 2};
            CHECK(ls_port_offer(k.port, each, NULL, message) == LS_OK, "%s", message);
            recorded_cells += CELLS;
        }
        send_samples(k.port, &samples);
    }
    check_history(k.port, step);
    rank_close(&k), rank_close(&samples), free(f);
    return NULL;
}

static ls_host *start_host(const ls_backend *backends, int *listeners, int alarm) {
    static const double valid[] = {-INFINITY, 12};
    static const ls_field_spec model[] = {{"x", 1, 0, .has_valid = 1, .parameters = valid},
                                          {"wide", WIDE, 0, .first_column = 1},
                                          {"y", 1, 1, .first_column = 0}},
                               exact[] = {{"x", 1, .tensor = 0}, {"y", 1, .tensor = 1}},
                               samples[] = {{"rows", SAMPLE_WIDTH, .tensor = 0},
                                            {"threshold", 1, .tensor = 1}};
    const ls_field_spec *fields_of[] = {model, exact, samples};
    ls_programme_spec programmes[PROGRAMMES];
    for (unsigned i = 0; i < PROGRAMMES; i++) {
        specs[i] = (ls_port_spec){"p",
                                  .signature = signatures[i],
                                  .input_count = 1 + (i == MODEL),
                                  .output_count = 1,
                                  .fields = fields_of[i],
                                  .timeout = 60};
        listeners[i] = listen_at(specs[i].address, i);
        programmes[i] =
            (ls_programme_spec){"p", signatures[i], backends[i], listeners[i], 0, NULL, 0};
    }
    specs[MODEL].exact = &specs[EXACT], specs[MODEL].audit = 0.5;
    specs[MODEL].sample_rows = SAMPLES, specs[MODEL].seed = 15;
    static int32_t cpus[256];
    for (int32_t i = 0; i < 256; i++) cpus[i] = i;
    ls_slot_spec slots[RANKS];
    for (int i = 0; i < RANKS; i++)
        slots[i] = (ls_slot_spec){cpus, 256, 1, LS_SLOT_RANK, getpid(), i};
    /* The budget holds one request to the model, so a rank that awaits `exact` must give way. */
    ls_host *host = ls_host_start(&(ls_host_spec){slots, programmes, RANKS, PROGRAMMES, RANKS,
                                                  sizeof(fields) + 4096, 1 << 30, .alarm = alarm});
    CHECK(host, "%s", strerror(errno));
    return host;
}

static void swap_models(ls_host *host, version *versions) {
    uint64_t kept = 0;
    for (int v = 1; v < VERSIONS; v++) {
        versions[v] = version_open(v);
        first_indices[v] = ls_host_hold(host, MODEL, v % 2) + 1;
        /* Not for both ranks: a request that is held back may have all of the receive budget. */
        if (v % 4 == 1) {
            EVENTUALLY(steps_done[0] == first_indices[v] || steps_done[1] == first_indices[v]);
            for (int naps = 0; naps < 20; naps++) nap();
        }
        CHECK(ls_host_add_version(host, MODEL, &versions[v].backend, (uint64_t)v, first_indices[v]),
              "no memory");
        ls_host_release(host, MODEL);
        for (uint64_t oldest; v % 2 && kept < (uint64_t)v; nap())
            for (oldest = ls_host_retire(host, MODEL); kept < oldest;)
                version_close(versions[kept++]);
    }
    last_step = steps_done[0] + 10;
}

static void check_versions(void) {
    for (int64_t step = 0, v = 0; step < steps_done[0] || step < steps_done[1]; step++) {
        while (v + 1 < VERSIONS && first_indices[v + 1] <= step) v++;
        for (int i = 0; i < RANKS; i++)
            CHECK(step >= steps_done[i] || versions_used[i][step] == v, "step %d", (int)step);
    }
}

static void check_samples(void *reservoir) {
    static double rows[SAMPLES][SAMPLE_WIDTH];
    ls_reservoir_counts counts = ls_reservoir_read(reservoir, *rows, SAMPLES);
    CHECK(counts.rows == SAMPLES && counts.offered == (uint64_t)(exact_cells + recorded_cells),
          "%d rows of %d", (int)counts.rows, (int)counts.offered);
    double share = counts.threshold * (double)counts.offered / SAMPLES;
    CHECK(share > 0.4 && share < 2, "the keys are not uniform: %g", share);
    uint64_t lower = 0;
    for (int i = 0; i < SAMPLES; i++) {
        const double *row = rows[i], x = row[1];
        CHECK(row[0] <= counts.threshold && (x == 3 || x > 12) && row[1 + WIDE] == x + 1 &&
                  row[2 + WIDE] == -x,
              "row %d", i);
        lower += row[0] <= counts.threshold / 2;
    }
    ls_reservoir_limit(reservoir, counts.threshold / 2);
    ls_reservoir_counts fewer = ls_reservoir_read(reservoir, NULL, 0);
    CHECK(fewer.rows == lower && fewer.changes > counts.changes, "%d rows", (int)fewer.rows);
}

int main(void) {
    int alarm[2], link[2], listeners[PROGRAMMES], memfd = memfd_create("tile", 0);
    CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, alarm) &&
              !socketpair(AF_UNIX, SOCK_STREAM, 0, link) &&
              !ftruncate(memfd, (off_t)ls_process_memory(&signatures[EXACT], EXACT_TILE)),
          "%s", strerror(errno));
    ls_process_spec ours = {link[0], memfd, getpid()}, theirs = {link[1], memfd, 0};
    version versions[VERSIONS] = {version_open(0)};
    ls_backend backends[PROGRAMMES] = {versions[0].backend};
    CHECK(ls_processes_backend(&backends[EXACT], &signatures[EXACT], EXACT_TILE, &ours, 1) &&
              ls_reservoir_backend(&backends[RESERVOIR], SAMPLES, SAMPLE_WIDTH),
          "no memory");
    pthread_t process, ranks[RANKS];
    pthread_create(&process, NULL, serve_exact, &theirs);
    ls_host *host = start_host(backends, listeners, alarm[1]);

    for (uintptr_t i = 0; i < RANKS; i++) pthread_create(&ranks[i], NULL, run_rank, (void *)i);
    swap_models(host, versions);
    for (int i = 0; i < RANKS; i++) pthread_join(ranks[i], NULL);
    check_versions();
    check_samples(backends[RESERVOIR].model);

    ls_host_stop(host);
    CHECK(recv(alarm[0], &(char){0}, 1, MSG_DONTWAIT) < 0, "the host has failed");
    close(link[0]), pthread_join(process, NULL);
    version_close(versions[VERSIONS - 1]);
    for (int i = EXACT; i < PROGRAMMES; i++) backends[i].destroy(backends[i].model);
}
