/* What the host needs from a model. Every backend fills in one ls_backend. */
#ifndef LS_BACKEND_H
#define LS_BACKEND_H

#include "common/types.h"

typedef enum {
    LS_EVALUATED = 0,
    LS_ANSWER_UNFIT = 1, /* wrong name, shape or type: this response is rejected */
    LS_MODEL_FAILED = 2  /* the run is over */
} ls_verdict;

/* One tile, or a whole request. The host owns every pointer, for the length of the call. */
typedef struct {
    const ls_identity *request;
    uint64_t rows;             /* never 0 */
    const void *const *inputs; /* one row-major (rows, width) array a tensor, already scaled */
    void *const *outputs;      /* likewise. Both are aligned only to their element */
    void *workspace;           /* workspace_bytes, aligned to 64, contents undefined */
    char *message;             /* LS_MESSAGE_BYTES, to explain any verdict but LS_EVALUATED */
} ls_batch;

typedef struct {
    void *model;
    ls_verdict (*evaluate)(void *model, const ls_batch *batch);
    void (*destroy)(void *model); /* may be NULL */

    /* Requests are cut at multiples of this, whoever takes the tiles. 0 keeps them whole. */
    uint64_t tile_rows;
    uint64_t workspace_bytes;
    /* Estimates from the model's size, never from a clock: they only steer scheduling. */
    uint64_t bytes_per_row; /* what the backend allocates for itself while it evaluates */
    double nanoseconds_per_row;
    int concurrent; /* evaluate may run on several threads at once */
} ls_backend;

#endif
