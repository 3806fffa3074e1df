/* The context budget: workers' retained workspaces, plus an estimate for each running tile. */
#include "host/node.h"

#include <stdlib.h>

/* Stops short of where a sum of a few could overflow. */
static uint64_t for_a_tile(const ls_connection *job, uint64_t fixed, uint64_t per_row) {
    uint64_t bytes, most = UINT64_C(1) << 62;
    bool overflows = __builtin_mul_overflow(job->tile_rows, per_row, &bytes) ||
                     __builtin_add_overflow(bytes, fixed, &bytes);
    return overflows || bytes > most ? most + 1 : bytes;
}

static uint64_t estimate(const ls_connection *job) {
    return for_a_tile(job, 0, job->programme->spec.backend.bytes_per_row);
}

uint64_t ls_workspace_needed(const ls_connection *job) {
    const ls_backend *backend = &job->programme->spec.backend;
    return for_a_tile(job, backend->workspace_bytes, backend->workspace_bytes_per_row);
}

uint64_t ls_context_needed(const ls_connection *job) {
    return ls_workspace_needed(job) + estimate(job);
}

/* Counts idle workspaces as room, because ls_context_acquire frees them on demand. */
bool ls_context_fits(const ls_host *host, const ls_connection *job) {
    uint64_t wanted = host->context_bytes + ls_context_needed(job);
    for (uint32_t i = 0; wanted > host->spec.context_budget && i < host->worker_count; i++)
        if (!host->workers[i].job) wanted -= host->workers[i].workspace_bytes;
    return wanted <= host->spec.context_budget;
}

static void free_workspace(ls_worker *worker) {
    worker->host->context_bytes -= worker->workspace_bytes;
    worker->workspace_bytes = 0;
    free(worker->workspace);
    worker->workspace = NULL;
    worker->last_user = NULL;
}

bool ls_context_acquire(ls_worker *worker, const ls_connection *job) {
    ls_host *host = worker->host;
    uint64_t bytes = ls_workspace_needed(job);
    size_t alignment = job->programme->spec.backend.alignment;
    if (alignment < 64) alignment = 64;
    uint64_t budget = host->spec.context_budget;
    host->context_bytes += worker->estimate_bytes = estimate(job);
    if (worker->workspace_bytes < bytes || (uintptr_t)worker->workspace % alignment ||
        (worker->workspace_bytes > bytes && host->context_bytes > budget))
        free_workspace(worker);
    uint64_t growth = worker->workspace ? 0 : bytes;
    for (uint32_t i = 0; host->context_bytes + growth > budget && i < host->worker_count; i++)
        if (&host->workers[i] != worker && !host->workers[i].job) free_workspace(&host->workers[i]);
    if (!growth) return true;
    if (posix_memalign(&worker->workspace, alignment, bytes)) return false;
    host->context_bytes += worker->workspace_bytes = bytes;
    return true;
}

void ls_context_release(ls_worker *worker) {
    worker->host->context_bytes -= worker->estimate_bytes;
    worker->estimate_bytes = 0;
}
