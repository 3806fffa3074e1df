/* What the host needs from a model. Every backend fills in one ls_backend. */
#pragma once

#include "common/types.h"

typedef enum {
    LS_EVALUATED = 0,
    LS_ANSWER_UNFIT = 1, /* wrong name, shape or type: this response is rejected */
    LS_MODEL_FAILED = 2, /* the run is over */
    LS_REQUEST_UNFIT = 3 /* the caller's mistake: this request is refused */
} ls_batch_status;

/* What a backend reports for telemetry. Zero before each call. */
typedef struct {
    uint64_t retries, device_bytes;
} ls_usage;

/* Some consecutive rows of a batch. */
typedef struct {
    int64_t rank;
    uint64_t rows;
} ls_part;

/* One tile, a whole request, or several requests that have been joined. The host owns every
 * pointer, for the length of the call. */
typedef struct {
    const ls_identity *request;
    uint64_t rows;             /* never 0 */
    const void *const *inputs; /* one row-major array a tensor, already scaled */
    void *const *outputs;      /* likewise */
    void *workspace;           /* aligned to 64, or to the backend's alignment if that is more */
    char *message;             /* LS_MESSAGE_BYTES, to explain any status but LS_EVALUATED */
    ls_usage *usage;
    uint32_t threads; /* 1, or the node's CPUs for a backend that owns threads */
    /* If 0, the workspace is as this backend left it after a batch of as many rows. Only a backend
     * that recreates its workspace is told so. */
    int fresh_workspace;
    uint64_t piece; /* for a backend that counts pieces */
    int continues;  /* the workspace is as the piece before this one left it */
    /* Of joined requests, by rank. `request` is then the first one's, with all their rows, and with
     * a rank of -1 if theirs differ. Otherwise there are none. */
    const ls_part *parts;
    uint32_t part_count;
} ls_batch;

typedef struct {
    void *model;
    ls_batch_status (*evaluate)(void *model, const ls_batch *batch);
    void (*destroy)(void *model); /* may be NULL */

    /* Requests are cut at multiples of this, whoever takes the tiles. 0 keeps them whole. */
    uint64_t tile_rows;
    /* If not NULL, the backend cuts a request itself. Each call then gets all of it, with the
     * number of a piece, and tile_rows is the size of the largest. */
    uint64_t (*count_pieces)(const void *model, const ls_identity *request);
    uint64_t fewest_tiles; /* if not 0, a short request gets shorter tiles, to have so many */
    uint64_t workspace_bytes, workspace_bytes_per_row;
    /* Of every tensor in a batch, or 0 for its element's. A power of two, up to LS_MAX_ALIGNMENT,
     * that also divides the bytes of each tensor in tile_rows rows. */
    uint32_t alignment;
    /* Estimates from the model's size, never from a clock: they only steer scheduling. */
    uint64_t bytes_per_row; /* what the backend allocates for itself while it evaluates */
    double nanoseconds_per_row;
    int concurrent;   /* evaluate may run on several threads at once */
    int owns_threads; /* evaluate has the node to itself, and may start threads on all its CPUs */
    int recreates_workspace; /* a batch of another size needs a new workspace */
    int coalesces;           /* waiting requests are joined, up to tile_rows if that is not 0 */
    int reads_time;          /* so only those with one time, index and generation are */
} ls_backend;
