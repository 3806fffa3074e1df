/* How long a request to a model that coalesces waits for others.
 *
 * Requests that follow each other more quickly than the model answers form a group. A request waits
 * until its group is as large as the last two that its connection was in, and never for longer than
 * one call after the latest arrival. So a rank that stays away costs its peers that time once, and
 * ranks that take turns never wait for each other.
 */
#include "host/node.h"

static const int64_t LONGEST_WAIT = LS_SECOND / 20;

static uint32_t *size_of(ls_arrivals *arrivals, uint64_t group) {
    return &arrivals->sizes[group % LS_GROUPS_KEPT];
}

static int64_t end_of_group(const ls_arrivals *arrivals) {
    int64_t after_latest = arrivals->latest + (arrivals->call_nanoseconds ?: LONGEST_WAIT);
    int64_t at_most = arrivals->first + LONGEST_WAIT;
    return after_latest < at_most ? after_latest : at_most;
}

void ls_note_arrival(ls_connection *job) {
    ls_arrivals *arrivals = &job->programme->arrivals;
    int64_t now = ls_deadline_clock();
    if (job->group == arrivals->group || now >= end_of_group(arrivals)) {
        *size_of(arrivals, ++arrivals->group) = arrivals->expected = 0;
        arrivals->first = now, arrivals->rows = 0;
    }
    bool is_known = job->group && arrivals->group - job->group < LS_GROUPS_KEPT;
    uint32_t last = is_known ? *size_of(arrivals, job->group) : 0;
    uint32_t expected = job->earlier_size && job->earlier_size < last ? job->earlier_size : last;
    if (expected > arrivals->expected) arrivals->expected = expected;
    job->earlier_size = last, job->group = arrivals->group;
    ++*size_of(arrivals, job->group);
    arrivals->latest = now, arrivals->rows += job->request.rows;
}

int64_t ls_time_to_gather(const ls_host *host, const ls_connection *job) {
    const ls_backend *backend = &job->model->backend;
    ls_arrivals *arrivals = &job->programme->arrivals;
    /* The others cannot come while they wait for room, and cannot join a full tile. */
    if (!backend->coalesces || job->group != arrivals->group ||
        *size_of(arrivals, job->group) >= arrivals->expected || !TAILQ_EMPTY(&host->waiters) ||
        (backend->tile_rows && arrivals->rows >= backend->tile_rows))
        return 0;
    int64_t left = end_of_group(arrivals) - ls_deadline_clock();
    return left > 0 ? left : 0;
}

int64_t ls_time_to_next_group(const ls_host *host) {
    int64_t shortest = LS_FOREVER;
    const ls_connection *job;
    if (!host->coalescing_jobs) return shortest;
    TAILQ_FOREACH(job, &host->jobs, in_line) {
        int64_t left = ls_time_to_gather(host, job);
        if (left && (shortest == LS_FOREVER || left < shortest)) shortest = left;
    }
    return shortest;
}
