/* A worker thread: it looks for work under the lock, then runs tiles or sleeps. */
#include "common/dtype.h"
#include "common/vectorised.h"
#include "host/node.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    ls_batch_status status;
    uint64_t tiles, last_tile;
    int64_t nanoseconds;
    ls_usage usage;
    ls_extremes extremes;
} tile_result;

static const ls_extremes ANY_VALUES = {INT32_MAX, UINT32_MAX};

static void add_usage(ls_usage *total, ls_usage part) {
    total->retries += part.retries;
    if (part.device_bytes > total->device_bytes) total->device_bytes = part.device_bytes;
}

static void add_extremes(ls_extremes *total, ls_extremes part) {
    if (part.highest > total->highest) total->highest = part.highest;
    if (part.lowest > total->lowest) total->lowest = part.lowest;
}

LS_VECTORISED static ls_extremes extremes_of(const uint32_t *bits, uint64_t count) {
    int32_t highest = 0;
    uint32_t lowest = 0;
    LS_UNROLL(4)
    for (uint64_t i = 0; i < count; i++) {
        highest = (int32_t)bits[i] > highest ? (int32_t)bits[i] : highest;
        lowest = bits[i] > lowest ? bits[i] : lowest;
    }
    return (ls_extremes){highest, lowest};
}

/* Returns whether the backend must treat the workspace as new. */
static bool prepare_workspace(ls_worker *worker, uint64_t rows) {
    const ls_model *model = worker->job->model;
    bool same = worker->last_user == model->number && worker->last_rows == rows;
    worker->last_user = model->number;
    worker->last_rows = rows;
    if (!model->backend.recreates_workspace) return true;
    if (!same && worker->workspace) memset(worker->workspace, 0, worker->job->workspace_bytes);
    return !same;
}

static void run_tile(ls_worker *worker, uint64_t tile, tile_result *done, char *message) {
    const ls_connection *job = worker->job;
    const ls_backend *backend = &job->model->backend;
    const ls_signature *signature = &job->programme->spec.signature;
    uint64_t first = tile * job->tile_rows, left = job->request.rows - first;
    uint64_t rows = left < job->tile_rows ? left : job->tile_rows;
    if (backend->count_pieces) first = 0, rows = job->request.rows;
    void *tensors[2 * LS_MAX_TENSORS];
    for (uint32_t i = 0; i < signature->input_count + signature->output_count; i++) {
        ls_tensor tensor = signature->tensors[i];
        uint64_t row_bytes = tensor.width * (uint64_t)ls_size(tensor.dtype);
        tensors[i] = job->payload.data + job->layout.offsets[i] +
                     (tensor.length == LS_PER_ROW ? first * row_bytes : 0);
    }
    ls_usage usage = {0};
    ls_batch batch = {.request = &job->request,
                      .rows = rows,
                      .inputs = (const void *const *)tensors,
                      .outputs = tensors + signature->input_count,
                      .workspace = worker->workspace,
                      .message = message,
                      .usage = &usage,
                      .threads = backend->owns_threads ? worker->host->cpu_count : 1,
                      .fresh_workspace = prepare_workspace(worker, rows),
                      .piece = tile,
                      .continues = done->tiles && tile == done->last_tile + 1};
    message[0] = '\0';
    done->status = backend->evaluate(backend->model, &batch);
    for (uint32_t i = 0; i < signature->output_count; i++) {
        ls_tensor tensor = signature->tensors[signature->input_count + i];
        if (tensor.dtype != LS_FLOAT32) continue;
        bool is_contiguous = tensor.length == LS_PER_ROW && !backend->count_pieces;
        add_extremes(&done->extremes, is_contiguous
                                          ? extremes_of(batch.outputs[i], rows * tensor.width)
                                          : ANY_VALUES);
    }
    done->tiles++, done->last_tile = tile;
    add_usage(&done->usage, usage);
}

/* Runs without the lock, until the tiles run out or the worker is notified. */
static tile_result run_tiles(ls_worker *worker, uint64_t tile, uint32_t seen, char *message) {
    ls_connection *job = worker->job;
    /* The threads that a backend starts inherit this one's CPUs. */
    bool owns_threads = job->model->backend.owns_threads;
    if (owns_threads) ls_set_affinity(worker->host->cpus);
    tile_result done = {.nanoseconds = -ls_stamp(job->timed)};
    while (tile < job->tile_count) {
        run_tile(worker, tile, &done, message);
        if (done.status != LS_EVALUATED || tile + 1 == job->tile_count ||
            atomic_load_explicit(&worker->wakeup->word, memory_order_relaxed) != seen)
            break;
        tile = atomic_fetch_add_explicit(&job->next_tile, 1, memory_order_relaxed);
    }
    done.nanoseconds += ls_stamp(job->timed);
    if (owns_threads) ls_set_affinity(worker->slot->cpus);
    return done;
}

static void record_result(ls_worker *worker, tile_result done, char *message) {
    ls_connection *job = worker->job;
    const ls_identity *request = &job->request;
    job->compute += (uint64_t)done.nanoseconds;
    add_usage(&job->usage, done.usage);
    add_extremes(&job->extremes, done.extremes);
    if (job->sampled) {
        ls_model_telemetry *sums = &job->programme->telemetry;
        sums->compute += (uint64_t)done.nanoseconds;
        sums->tiles += done.tiles;
        if (job->slot != worker->slot) sums->shared_tiles += done.tiles;
    }
    if (done.status == LS_EVALUATED) return;
    message[LS_MESSAGE_BYTES - 1] = '\0';
    ls_drop_tiles(worker->host, job);
    if (done.status != LS_ANSWER_UNFIT && done.status != LS_REQUEST_UNFIT)
        return ls_fail(
            worker->host,
            "%s: the model failed on rank %" PRId64 " (exchange %" PRIu64 ", t=%.9g): %s",
            job->programme->spec.name, request->rank, request->exchange, request->time, message);
    job->outcome = done.status == LS_ANSWER_UNFIT ? LS_OUTCOME_UNFIT : LS_OUTCOME_REFUSED;
    strcpy(job->control->reply.message, message);
}

/* This and the next are called under the lock, and let go of it for their long part. */
static void work_on(ls_worker *worker, ls_connection *job, uint32_t seen) {
    ls_host *host = worker->host;
    char message[LS_MESSAGE_BYTES];
    uint64_t tile = ls_attach(worker, job);
    ls_wake_idle_workers(host);
    ls_unlock(host);
    bool allocated = ls_context_allocate(worker);
    tile_result done = allocated ? run_tiles(worker, tile, seen, message) : (tile_result){0};
    ls_lock(host);
    if (!allocated)
        ls_fail(host,
                "%s: the ModelHost has no memory for a workspace. Lower context_budget, or "
                "raise the job's memory limit.",
                job->programme->spec.name);
    record_result(worker, done, message);
    ls_detach(worker);
}

static void go_idle(ls_worker *worker, bool home, uint32_t seen) {
    ls_host *host = worker->host;
    int64_t linger = home ? ls_release_or_linger(host, worker->slot) : LS_FOREVER;
    ls_wake_idle_workers(host);
    ls_set_idle(worker, ls_may_work(worker));
    ls_unlock(host);
    ls_wait_for_work(worker, seen, linger);
    ls_lock(host);
    ls_set_idle(worker, false);
}

void *ls_worker_main(void *argument) {
    ls_worker *worker = argument;
    ls_host *host = worker->host;
    bool home = worker == worker->slot->workers;
    bool background = worker->slot->role == LS_SLOT_BACKGROUND;
    pthread_setname_np(pthread_self(), background ? "longship-submit" : "longship-worker");
    ls_set_affinity(worker->slot->cpus);

    for (ls_lock(host); !host->stopping;) {
        /* Read before looking, so that a notification during the look ends the sleep at once. */
        uint32_t seen = atomic_load(&worker->wakeup->word);
        if (home) ls_read_requests(host, worker->slot);
        if (ls_update_memory(host) || host->stopping) continue;
        ls_connection *job = ls_pick_job(worker);
        if (!job)
            go_idle(worker, home, seen);
        else if (!ls_context_evict(worker, job))
            work_on(worker, job, seen);
    }
    ls_unlock(host);
    return NULL;
}
