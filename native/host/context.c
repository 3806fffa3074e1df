/* The context budget: workers' retained workspaces, plus an estimate for each running tile. */
#include "host/node.h"

#include <stdlib.h>

/* Stops short of where a sum of a few could overflow. */
static uint64_t for_rows(uint64_t rows, uint64_t fixed, uint64_t per_row) {
    uint64_t bytes, most = UINT64_C(1) << 62;
    bool overflows = __builtin_mul_overflow(rows, per_row, &bytes) ||
                     __builtin_add_overflow(bytes, fixed, &bytes);
    return overflows || bytes > most ? most + 1 : bytes;
}

ls_context_size ls_context_for(const ls_backend *backend, uint64_t rows, uint64_t more_workspace) {
    uint64_t workspace =
        more_workspace + for_rows(rows, backend->workspace_bytes, backend->workspace_bytes_per_row);
    return (ls_context_size){workspace, workspace + for_rows(rows, 0, backend->bytes_per_row)};
}

/* Idle workspaces count as room, because ls_context_evict frees them on demand. */
uint64_t ls_context_room(const ls_host *host) {
    return host->spec.context_budget - host->context_bytes + host->idle_workspace_bytes;
}

static uint64_t estimate(const ls_worker *worker) {
    return worker->context.total - worker->context.workspace;
}

static size_t alignment_of(const ls_connection *job) {
    size_t alignment = job->model->backend.alignment;
    return alignment < 64 ? 64 : alignment;
}

static ls_worker *owner_to_evict(ls_worker *worker, const ls_connection *job) {
    const ls_host *host = worker->host;
    uint64_t bytes = worker->context.workspace, own = worker->workspace_bytes;
    bool fits =
        host->context_bytes + estimate(worker) + (own ? 0 : bytes) <= host->spec.context_budget;
    if (own && (own < bytes || (uintptr_t)worker->workspace & (alignment_of(job) - 1) ||
                (own > bytes && !fits)))
        return worker;
    for (ls_worker *other = host->workers; !fits && other < host->workers + host->worker_count;
         other++)
        if (other != worker && !other->job && other->workspace_bytes) return other;
    return NULL;
}

bool ls_context_evict(ls_worker *worker, const ls_connection *job) {
    ls_host *host = worker->host;
    ls_worker *owner = owner_to_evict(worker, job);
    if (!owner) return false;
    void *workspace = owner->workspace;
    uint64_t bytes = owner->workspace_bytes;
    owner->workspace = NULL;
    owner->workspace_bytes = 0;
    owner->last_user = 0;
    host->idle_workspace_bytes -= worker->extra_bytes = bytes;
    ls_unlock(host);
    free(workspace);
    ls_lock(host);
    host->context_bytes -= bytes; /* only now may another worker allocate them */
    worker->extra_bytes = 0;
    return true;
}

void ls_context_acquire(ls_worker *worker) {
    ls_host *host = worker->host;
    host->idle_workspace_bytes -= worker->workspace_bytes;
    host->context_bytes += worker->extra_bytes = estimate(worker);
    if (!worker->workspace_bytes)
        host->context_bytes += worker->workspace_bytes = worker->context.workspace;
}

bool ls_context_allocate(ls_worker *worker) {
    return worker->workspace || !worker->workspace_bytes ||
           !posix_memalign(&worker->workspace, alignment_of(worker->job), worker->workspace_bytes);
}

void ls_context_release(ls_worker *worker) {
    worker->host->idle_workspace_bytes += worker->workspace_bytes;
    worker->host->context_bytes -= worker->extra_bytes;
    worker->extra_bytes = 0;
}
