/* Any ONNX graph, evaluated by ONNX Runtime on the calling thread. */
#pragma once

#include "backends/backend.h"

enum { LS_ORT_MAX_RANK = 16 };

/* In a shape that follows the request: its rows, or LS_ORT_LENGTH - i for its `lengths[i]`. */
enum { LS_ORT_ROWS = -1, LS_ORT_LENGTH = -2 };

typedef struct {
    size_t rank;
    int64_t lengths[LS_ORT_MAX_RANK];
} ls_ort_shape;

typedef struct {
    const char *name;
    int type; /* ONNX's number for it */
    size_t element_bytes;
    uint64_t width;
    /* An input's, where lengths[0] becomes the row count if it is per_row. For an output, the axes
     * longer than 1 that its field declares. */
    ls_ort_shape shape;
    int per_row;
    uint64_t outer; /* of an output: the product of the axes before that of the rows */
    /* `shape` is all of the tensor's, and follows the request. An output must have it, but for
     * axes of 1, with `shrink` less along each axis that is one of the request's lengths. */
    int follows_request;
    int64_t shrink[LS_MAX_LENGTHS];
} ls_ort_tensor;

typedef struct {
    const char *library; /* the path of libonnxruntime */
    const void *model;   /* serialized; needed only while the backend is created */
    size_t model_bytes;
    const ls_ort_tensor *inputs, *outputs; /* at most LS_MAX_TENSORS each */
    size_t input_count, output_count;
    int proven;      /* each output is known to hold the rows, where `outer` says */
    int single_rows; /* the graph holds a batch of one, so it is run once for each row */
} ls_ort_graph;

/* Fills in all of `backend` but its tile and its estimates. `graph` and its tensors must outlive
 * it. Returns 0, or -1 with the cause in `message`, which holds LS_MESSAGE_BYTES. */
int ls_ort_create(ls_backend *backend, const ls_ort_graph *graph, char *message);

/* Runs the graph once on all of the batch's inputs, only to find the shape of each output. */
ls_batch_status ls_ort_measure(const ls_backend *backend, const ls_batch *batch,
                               ls_ort_shape *shapes);
