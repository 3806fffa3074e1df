/* A host and its ranks in one process, with a model that the test can hold up and watch. */
#pragma once

#include "arrays.h"
#include "client/client.h"
#include "common/wait.h"
#include "host/host.h"
#include "listen.h"

#include <pthread.h>

enum { MOST_RANKS = 128, TILE_ROWS = 64, ROW_BYTES = 3 * sizeof(double) };

/* y = x[0] + 2 x[1], unless x[0] is one of these. */
#define UNFIT_MARK (-1.0)
#define FAILURE_MARK (-2.0)

typedef struct {
    uint32_t ranks, workers_a_rank;
    uint64_t receive_budget, context_budget;
    uint64_t tile_rows, workspace_bytes;
    bool serial, spin, owns_threads, coalesces;
    bool slow;             /* each tile sleeps for a moment */
    bool pool, background; /* one more slot, of that role */
    double timeout;

    _Atomic bool gate_shut;
    _Atomic int inside, most_inside, joined_calls;
    ls_host *host;
    int listener, alarm[2];
    ls_port_spec port_spec;
} rig;

static inline void nap(void) {
    nanosleep(&(struct timespec){0, 200000}, NULL);
}

#define EVENTUALLY(condition)                                                                      \
    for (int naps = 0; !(condition); nap()) CHECK(++naps < 200000, "never came true: " #condition)

static inline ls_batch_status rig_evaluate(void *model, const ls_batch *batch) {
    rig *r = model;
    const double *x = batch->inputs[0];
    double *y = batch->outputs[0];
    int inside = ++r->inside;
    for (int most = r->most_inside; inside > most;)
        atomic_compare_exchange_weak(&r->most_inside, &most, inside);
    if (r->slow) nap();
    while (r->gate_shut) nap();
    memset(batch->workspace, 1, 256);
    for (uint64_t i = 0; i < batch->rows; i++) y[i] = x[2 * i] + 2 * x[2 * i + 1];
    if (batch->request->exchange % 7 == 0) sched_yield();
    r->inside--;
    r->joined_calls += batch->part_count > 1;
    for (uint32_t i = 0; i + 1 < batch->part_count && x[0] >= 0; i++) x += 2 * batch->parts[i].rows;
    if (x[0] != UNFIT_MARK && x[0] != FAILURE_MARK) return LS_EVALUATED;
    strcpy(batch->message, "marked");
    return x[0] == UNFIT_MARK ? LS_ANSWER_UNFIT : LS_MODEL_FAILED;
}

static inline void rig_start(rig *r) {
    static const ls_field_spec fields[] = {{"x", 2, 0, .first_column = 0},
                                           {"y", 1, 1, .first_column = 0}};
    ls_signature signature = {
        42, 1, 1, {{LS_FLOAT64, 2, LS_PER_ROW}, {LS_FLOAT64, 1, LS_PER_ROW}}, .alignment = 0};
    r->port_spec = (ls_port_spec){.programme = "rig",
                                  .signature = signature,
                                  .input_count = 1,
                                  .output_count = 1,
                                  .fields = fields,
                                  .timeout = r->timeout ? r->timeout : 60,
                                  .profile_every = 1,
                                  .capture_bytes = 4096,
                                  .observations = 8};

    r->listener = listen_at(r->port_spec.address, 0);
    CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, r->alarm), "%s", strerror(errno));

    static int32_t cpus[256];
    for (int32_t i = 0; i < 256; i++) cpus[i] = i;
    ls_slot_spec slots[MOST_RANKS + 1];
    uint32_t workers = r->workers_a_rank ? r->workers_a_rank : 1;
    for (uint32_t i = 0; i < r->ranks; i++)
        slots[i] = (ls_slot_spec){cpus, 256, workers, LS_SLOT_RANK, getpid(), i};
    ls_slot_role last = r->pool ? LS_SLOT_POOL : LS_SLOT_BACKGROUND;
    slots[r->ranks] = (ls_slot_spec){cpus, 256, r->pool ? 2 : 1, last, getpid(), LS_ANY_RANK};
    ls_programme_spec programme = {.name = "rig",
                                   .signature = signature,
                                   .backend = {.model = r,
                                               .evaluate = rig_evaluate,
                                               .tile_rows = r->tile_rows ? r->tile_rows : TILE_ROWS,
                                               .workspace_bytes = 256 + r->workspace_bytes,
                                               .bytes_per_row = 4,
                                               .nanoseconds_per_row = 500,
                                               .concurrent = !r->serial,
                                               .owns_threads = r->owns_threads,
                                               .coalesces = r->coalesces},
                                   .listener = r->listener};
    r->host = ls_host_start(
        &(ls_host_spec){.slots = slots,
                        .slot_count = r->ranks + (r->pool || r->background),
                        .programmes = &programme,
                        .programme_count = 1,
                        .receive_budget = r->receive_budget ? r->receive_budget : 1 << 30,
                        .context_budget = r->context_budget ? r->context_budget : 1 << 30,
                        .spin = r->spin,
                        .profiling = 1,
                        .alarm = r->alarm[1]});
    CHECK(r->host, "%s", strerror(errno));
}

static inline bool rig_has_failed(const rig *r) {
    return recv(r->alarm[0], &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

/* Checks that the host reported `cause`, or nothing if that is NULL. */
static inline void rig_stop(rig *r, const char *cause) {
    ls_host_stop(r->host);
    char cause_sent[4096] = "";
    recv(r->alarm[0], cause_sent, sizeof cause_sent - 1, MSG_DONTWAIT);
    CHECK(cause ? strstr(cause_sent, cause) != NULL : !*cause_sent, "the host said '%s'",
          cause_sent);
    close(r->listener), close(r->alarm[0]), close(r->alarm[1]);
}

typedef struct {
    ls_port *port;
    ls_binding *binding;
    ls_request *request;
    double *x, *y;
    int64_t rows;
} rank;

static inline rank rank_open(const rig *r, uint32_t slot) {
    ls_port_spec spec = r->port_spec;
    spec.rank = spec.slot = slot;
    ls_port *port = ls_port_create(&spec);
    return (rank){.port = port, ls_binding_create(port), ls_request_create(port)};
}

static inline void rank_fill(rank *k, int64_t rows, double first) {
    free(k->x), free(k->y);
    k->x = malloc((size_t)rows * 2 * sizeof(double) + 1);
    k->y = calloc((size_t)rows + 1, sizeof(double));
    k->rows = rows;
    for (int64_t i = 0; i < 2 * rows; i++) k->x[i] = first + (double)i;
    ls_array views[] = {matrix(k->x, LS_FLOAT64, rows, 2), matrix(k->y, LS_FLOAT64, rows, 1)};
    char message[LS_MESSAGE_BYTES];
    CHECK(ls_bind(k->binding, views, message) == LS_OK, "%s", message);
}

/* Runs an exchange to its end, and checks that it wrote everything or nothing. */
static inline ls_status rank_finish(rank *k, ls_status status) {
    while (status == LS_WAITING) status = ls_request_resume(k->request);
    for (int64_t i = 0; i < k->rows; i++)
        CHECK(k->y[i] == (status == LS_OK ? k->x[2 * i] + 2 * k->x[2 * i + 1] : 0),
              "row %d, status %d", (int)i, status);
    return status;
}

static inline ls_status rank_begin(rank *k, int64_t rows, double first) {
    rank_fill(k, rows, first);
    return ls_exchange(k->request, k->binding, NULL, 0, 0);
}

static inline ls_status rank_exchange(rank *k, int64_t rows, double first) {
    return rank_finish(k, rank_begin(k, rows, first));
}

static inline ls_status rank_submit(rank *k, int64_t rows, double first) {
    rank_fill(k, rows, first);
    ls_status status = ls_submit(k->request, k->binding, NULL, 0, 0);
    while (status == LS_WAITING) status = ls_request_resume(k->request);
    return status;
}

static inline void rank_close(rank *k) {
    ls_request_destroy(k->request);
    ls_binding_destroy(k->binding);
    ls_port_destroy(k->port);
    free(k->x), free(k->y);
}
