/* Longship's connector ABI: a shared library as a model, loaded with Plugin("libmodel.so").
 *
 *     cc -O2 -shared -fPIC $(longship config --cflags) model.c -o libmodel.so
 *
 * A plug-in defines longship_backend_create, may define longship_backend_capabilities, and links
 * with nothing of Longship's. It runs in the ModelHost, one process a node, and never in the
 * solver. No C++ exception may leave its functions.
 */
#ifndef LONGSHIP_BACKEND_H
#define LONGSHIP_BACKEND_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LONGSHIP_EXPORT __attribute__((visibility("default")))

/* The room in every `message`, with its terminator. */
#define LONGSHIP_MESSAGE_BYTES 1024
#define LONGSHIP_MAX_RETRIES 3

enum {
    LONGSHIP_OK = 0,
    LONGSHIP_FAILED = 1, /* the run is over */
    LONGSHIP_REJECT = 2, /* the rank gets ResponseRejected, and may go on */
    LONGSHIP_RETRY = 3   /* call again with this batch; past LONGSHIP_MAX_RETRIES, the run fails */
};

enum { LONGSHIP_FLOAT32 = 4, LONGSHIP_FLOAT64 = 8 };

/* A whole request, one tile of it, or several joined. The host owns every pointer, for the length
 * of the call. Members are only ever added at the end: `size` says how far this host's reach. */
typedef struct {
    uint64_t size;
    uint64_t rows;      /* never 0 */
    const void *inputs; /* row-major (rows, inputs): the fields side by side, scaled and finite */
    void *outputs;      /* row-major (rows, outputs). Write every value */
    void *workspace;    /* as large as the capabilities ask, and this call's alone. Not zeroed */
    char *message;      /* explain any status but LONGSHIP_OK here */

    int64_t rank;      /* of the solver, or -1 if several ranks' requests are joined */
    uint64_t exchange; /* counts from 1, for each rank */
    int64_t time_index;
    double time;
    uint64_t generation; /* of the rank's topology */

    uint32_t threads; /* how many may compute: 1, or the node's CPUs with owns_threads */
    uint32_t attempt; /* 0, then 1 on the first retry */
    /* With recreates_workspace, 0 means that the workspace is as this model left it after a batch
     * of as many rows. Otherwise its contents are undefined. */
    uint32_t fresh_workspace;
    uint32_t reserved;

    uint64_t device_bytes; /* yours to set: the device memory in use, for the observer */
} longship_batch;

/* This layout is final. */
typedef struct {
    uint32_t inputs, outputs; /* values a row */
    uint32_t dtype;           /* of both: LONGSHIP_FLOAT32 or LONGSHIP_FLOAT64 */
    void *state;              /* yours */
    /* Called from any of the host's threads, but by one at a time unless declared concurrent. */
    int (*evaluate)(void *state, longship_batch *batch);
    void (*destroy)(void *state); /* may be NULL. A host that is killed does not call it */
} longship_model;

/* The entry point, called once for each programme on each node. Fill in `model`, which starts as
 * zeros, and return LONGSHIP_OK; any other status refuses the launch with `message`. `config` is
 * the Plugin's text, in UTF-8, and lasts only for this call. */
LONGSHIP_EXPORT int longship_backend_create(const char *config, longship_model *model,
                                            char *message);

/* ---- The optional extension ---- */

/* Changes only if a member changes its meaning. A host refuses a version above its own. */
#define LONGSHIP_CAPABILITIES_VERSION 1

enum { LONGSHIP_HOST, LONGSHIP_PINNED_HOST, LONGSHIP_DEVICE, LONGSHIP_UNIFIED };
enum { LONGSHIP_SYNCHRONOUS, LONGSHIP_EVENT };

/* Zero is every member's default, and members are only ever added at the end. A host takes those
 * beyond `size` as zero, and refuses a plug-in that sets one that the host does not know. */
typedef struct {
    uint32_t version; /* LONGSHIP_CAPABILITIES_VERSION */
    uint32_t size;    /* sizeof(longship_capabilities) */

    uint32_t owns_threads; /* an evaluation has the whole node, and may start threads on it */
    uint32_t concurrent;   /* several evaluations may run at once */
    uint32_t input_memory, output_memory; /* only LONGSHIP_HOST is accepted */
    uint32_t completion;                  /* only LONGSHIP_SYNCHRONOUS is accepted */
    uint32_t persistent_device_state;     /* so evaluations run one at a time */
    uint32_t recreates_workspace;         /* a batch of another size needs a new workspace */
    uint32_t alignment; /* of inputs, outputs and workspace: a power of two, up to 4096 */
    /* Rows are independent, and requests are cut into tiles of this many. 0 keeps them whole. */
    uint64_t preferred_batch;

    /* These three are charged to the node's context budget. */
    uint64_t workspace_bytes, workspace_bytes_per_row;
    uint64_t bytes_per_row;     /* an estimate of what evaluate allocates for itself */
    double nanoseconds_per_row; /* an estimate, which only steers scheduling */

    /* Rows are independent, and waiting requests with one time, time_index and generation are
     * joined, up to preferred_batch rows if that is not 0. */
    uint64_t coalesce;
} longship_capabilities;

/* Called once, after longship_backend_create. The host copies the answer at once. NULL declares
 * nothing, as if this were not defined. */
LONGSHIP_EXPORT const longship_capabilities *longship_backend_capabilities(void *state);

#ifdef __cplusplus
}
#endif

#endif
