/* The ModelHost's C threads. Python describes the node and its programmes, then only waits. */
#pragma once

#include "backends/backend.h"
#include "common/signature.h"

typedef enum {
    LS_SLOT_RANK, /* a solver rank's CPUs, which it lends while it waits */
    LS_SLOT_POOL, /* CPUs of the host's own. A relay connects here. It needs 2 workers */
    /* Runs submitted requests that are evaluated one at a time. Such a model may be waiting for a
     * device, so it overlaps with the solver even where no core is spare. */
    LS_SLOT_BACKGROUND
} ls_slot_role;

enum { LS_ANY_RANK = -1 };

/* A share of the node. */
typedef struct {
    const int32_t *cpus;
    uint32_t cpu_count;
    uint32_t workers; /* at least 1 */
    ls_slot_role role;
    int32_t pid;  /* of the one process that may connect to it */
    int64_t rank; /* that its requests must name, or LS_ANY_RANK for a relay */
} ls_slot_spec;

/* Where a field lies in an entry of a tensor. */
typedef struct {
    uint32_t tensor;
    uint64_t first, count;
} ls_field_bytes;

typedef struct {
    char name[LS_NAME_BYTES];
    ls_signature signature;
    ls_backend backend;            /* its model stays the caller's, and must outlive the host */
    int listener;                  /* a listening SOCK_SEQPACKET socket, which stays the caller's */
    uint64_t version;              /* of its model */
    const ls_field_bytes *uniform; /* its uniform inputs. These too must outlive the host */
    uint32_t uniform_count;
} ls_programme_spec;

typedef struct {
    const ls_slot_spec *slots;
    const ls_programme_spec *programmes;
    uint32_t slot_count, programme_count;
    uint32_t rank_count; /* of the solver ranks that it serves, on either channel */
    uint64_t receive_budget, context_budget;
    int spin;      /* there are cores enough for a rank and its worker to spin side by side */
    int profiling; /* time the requests that ranks mark as sampled */
    int alarm;     /* a socket. The host's first failure is sent there as "failed <cause>" */
} ls_host_spec;

/* Over the sampled requests: sums, but for the peaks. Times are in nanoseconds. */
typedef struct {
    uint64_t samples, rows, input_bytes, output_bytes;
    double tiles, shared_tiles; /* joined requests have an equal share of theirs */
    uint64_t admission, queue, evaluation, compute, hold;
    uint64_t peak_receive_bytes, peak_context_bytes;
} ls_model_telemetry;

typedef struct ls_host ls_host;

/* Copies the spec. NULL, with errno set, if the system refused. */
ls_host *ls_host_start(const ls_host_spec *spec);
/* Waits for evaluations that are under way. */
void ls_host_stop(ls_host *host);
ls_model_telemetry ls_host_telemetry(ls_host *host, uint32_t programme);

/* Versions of a programme's model. A request is answered by one of them, and a rank never goes
 * back to an earlier one. The functions are for one thread at a time. */
enum { LS_NO_INDEX = -1, LS_MOST_VERSIONS = 8 };

typedef struct {
    int64_t highest_index; /* of the requests that it has taken, or LS_NO_INDEX */
    uint64_t unindexed;    /* how many had none */
} ls_progress;

ls_progress ls_host_progress(ls_host *host, uint32_t programme);
/* Leaves the requests unread whose index is more than `margin` past the highest so far, and
 * returns that limit. */
int64_t ls_host_hold(ls_host *host, uint32_t programme, int64_t margin);
void ls_host_release(ls_host *host, uint32_t programme);
/* It serves from `first_index` on, or with LS_NO_INDEX every new request. Its tensors are the
 * programme's. Returns 0 if memory ran out. */
int ls_host_add_version(ls_host *host, uint32_t programme, const ls_backend *backend,
                        uint64_t version, int64_t first_index);
/* Forgets the versions that every rank has passed, and returns the oldest that is left. */
uint64_t ls_host_retire(ls_host *host, uint32_t programme);
