/* The context budget: workers' retained workspaces, plus an estimate for each running tile. */
#include "host/node.h"

#include <stdlib.h>

static uint64_t estimate(const ls_connection *job) {
    uint64_t bytes;
    bool overflows =
        __builtin_mul_overflow(job->tile_rows, job->programme->spec.backend.bytes_per_row, &bytes);
    return overflows || bytes > INT64_MAX ? INT64_MAX : bytes;
}

uint64_t ls_context_needed(const ls_connection *job) {
    return job->programme->spec.backend.workspace_bytes + estimate(job);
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
}

bool ls_context_acquire(ls_worker *worker, const ls_connection *job) {
    ls_host *host = worker->host;
    uint64_t bytes = job->programme->spec.backend.workspace_bytes;
    uint64_t budget = host->spec.context_budget;
    host->context_bytes += worker->estimate_bytes = estimate(job);
    if (worker->workspace_bytes < bytes ||
        (worker->workspace_bytes > bytes && host->context_bytes > budget))
        free_workspace(worker);
    uint64_t growth = worker->workspace ? 0 : bytes;
    for (uint32_t i = 0; host->context_bytes + growth > budget && i < host->worker_count; i++)
        if (&host->workers[i] != worker && !host->workers[i].job) free_workspace(&host->workers[i]);
    if (!growth) return true;
    if (posix_memalign(&worker->workspace, 64, bytes)) return false;
    host->context_bytes += worker->workspace_bytes = bytes;
    return true;
}

void ls_context_release(ls_worker *worker) {
    worker->host->context_bytes -= worker->estimate_bytes;
    worker->estimate_bytes = 0;
}
