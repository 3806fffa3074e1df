/* One session serves every worker: ONNX Runtime allows concurrent runs, and with one thread a
 * run stays on its caller's core. Inputs are read in place. Outputs are allocated by the runtime
 * and copied out, because only then can a wrong shape be told from a failure. */
#include "backends/onnxruntime.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/onnxruntime_api.h"

typedef struct {
    const ort_api *api;
    ort_env *env;
    ort_memory *memory;
    ort_session *session;
    const ls_ort_graph *graph;
    const char *input_names[LS_MAX_TENSORS], *output_names[LS_MAX_TENSORS];
} ort_model;

typedef struct {
    int type;
    size_t elements;
    ls_ort_shape shape;
    void *data;
} ort_answer;

/* The rows of a batch that one run takes. */
typedef struct {
    const ls_batch *batch;
    uint64_t first, rows;
} ort_span;

static bool succeeded(const ort_api *api, ort_status *status, char *message) {
    if (!status) return true;
    snprintf(message, LS_MESSAGE_BYTES, "ONNX Runtime: %s", api->GetErrorMessage(status));
    api->ReleaseStatus(status);
    return false;
}

/* Needs `api` and `message` in scope. */
#define CALL(function, ...) succeeded(api, api->function(__VA_ARGS__), message)

/* Also gives the number of elements. */
static ls_ort_shape shape_in(const ls_batch *batch, const ls_ort_tensor *tensor, size_t *elements) {
    ls_ort_shape shape = tensor->shape;
    *elements = 1;
    for (int64_t *axis = shape.lengths; axis < shape.lengths + shape.rank; axis++) {
        int64_t index = LS_ORT_LENGTH - *axis;
        if (*axis == LS_ORT_ROWS) *axis = (int64_t)batch->rows;
        if (index >= 0) *axis = (int64_t)batch->request->lengths[index] - tensor->shrink[index];
        *elements *= (size_t)*axis;
    }
    return shape;
}

static bool wrap_inputs(const ort_model *model, ort_span span, ort_value **values) {
    const ort_api *api = model->api;
    char *message = span.batch->message;
    for (size_t i = 0; i < model->graph->input_count; i++) {
        ls_ort_tensor tensor = model->graph->inputs[i];
        char *data = (char *)span.batch->inputs[i];
        size_t bytes = tensor.width * tensor.element_bytes;
        if (tensor.follows_request) {
            tensor.shape = shape_in(span.batch, &tensor, &bytes);
            bytes *= tensor.element_bytes;
        } else if (tensor.per_row) {
            tensor.shape.lengths[0] = (int64_t)span.rows;
            data += span.first * bytes;
            bytes *= span.rows;
        }
        if (!CALL(CreateTensorWithDataAsOrtValue, model->memory, data, bytes, tensor.shape.lengths,
                  tensor.shape.rank, tensor.type, &values[i]))
            return false;
    }
    return true;
}

static bool inspect(const ort_api *api, ort_value *value, ort_answer *answer, char *message) {
    ort_shape *shape = NULL;
    bool known = CALL(GetTensorTypeAndShape, value, &shape) &&
                 CALL(GetTensorElementType, shape, &answer->type) &&
                 CALL(GetTensorShapeElementCount, shape, &answer->elements) &&
                 CALL(GetDimensionsCount, shape, &answer->shape.rank) &&
                 CALL(GetDimensions, shape, answer->shape.lengths, LS_ORT_MAX_RANK) &&
                 CALL(GetTensorMutableData, value, &answer->data);
    if (shape) api->ReleaseTensorTypeAndShapeInfo(shape);
    if (answer->shape.rank > LS_ORT_MAX_RANK) answer->shape.rank = LS_ORT_MAX_RANK;
    return known;
}

/* The rows must be on the axis where they were at launch, or everything be in one column, as
 * scikit-learn's converter leaves it. The other axes must not contradict the field's. */
static bool holds_rows(const ort_answer *answer, const ls_ort_tensor *tensor, uint64_t rows) {
    ls_ort_shape rest = {0};
    bool found = rows == 1;
    uint64_t before = 1;
    for (size_t axis = 0; axis < answer->shape.rank; axis++) {
        uint64_t length = (uint64_t)answer->shape.lengths[axis];
        if (!found && before == tensor->outer && (length == rows || length == answer->elements))
            found = true;
        else if (length != 1)
            rest.lengths[rest.rank++] = (int64_t)length;
        before *= length;
    }
    bool flat = rest.rank < 2 || tensor->shape.rank < 2;
    return found && (flat || !memcmp(rest.lengths, tensor->shape.lengths, sizeof rest.lengths));
}

static void print_shape(char *text, size_t room, const ls_ort_shape *shape) {
    size_t used = 0;
    for (size_t axis = 0; axis < shape->rank; axis++)
        used += (size_t)snprintf(text + used, room - used, "%s%" PRId64, axis ? ", " : "",
                                 shape->lengths[axis]);
}

static void explain_shape(const ort_answer *answer, const ls_ort_tensor *tensor, ort_span span) {
    char given[LS_ORT_MAX_RANK * 24] = "", wanted[LS_ORT_MAX_RANK * 24] = "";
    ls_ort_shape flat = {1, {(int64_t)tensor->width}};
    print_shape(given, sizeof given, &answer->shape);
    print_shape(wanted, sizeof wanted, tensor->shape.rank ? &tensor->shape : &flat);
    snprintf(span.batch->message, LS_MESSAGE_BYTES,
             "the model's output '%s' has shape (%.160s), not (%" PRIu64 ", %.160s)", tensor->name,
             given, span.rows, wanted);
}

/* From (outer, rows, inner) to (rows, outer, inner). */
static void copy_rows(char *to, const char *from, const ls_ort_tensor *tensor, uint64_t rows) {
    size_t row_bytes = tensor->width * tensor->element_bytes, inner = row_bytes / tensor->outer;
    if (tensor->outer == 1) {
        memmove(to, from, rows * row_bytes);
        return;
    }
    for (uint64_t part = 0; part < tensor->outer; part++)
        for (uint64_t row = 0; row < rows; row++, from += inner)
            memcpy(to + row * row_bytes + part * inner, from, inner);
}

static ls_ort_shape long_axes(ls_ort_shape shape) {
    ls_ort_shape kept = {0};
    for (size_t axis = 0; axis < shape.rank; axis++)
        if (shape.lengths[axis] != 1) kept.lengths[kept.rank++] = shape.lengths[axis];
    return kept;
}

static ls_batch_status copy_whole(const ls_batch *batch, const ls_ort_tensor *tensor,
                                  const ort_answer *answer, void *to) {
    size_t elements;
    ls_ort_shape shape = shape_in(batch, tensor, &elements);
    ls_ort_shape ours = long_axes(shape), theirs = long_axes(answer->shape);
    if (!memcmp(&ours, &theirs, sizeof ours)) {
        if (elements) memcpy(to, answer->data, elements * tensor->element_bytes);
        return LS_EVALUATED;
    }
    char given[LS_ORT_MAX_RANK * 24] = "", wanted[LS_ORT_MAX_RANK * 24] = "";
    print_shape(given, sizeof given, &answer->shape);
    print_shape(wanted, sizeof wanted, &shape);
    snprintf(batch->message, LS_MESSAGE_BYTES,
             "the model's output '%s' has shape (%.160s), not (%.160s)", tensor->name, given,
             wanted);
    return LS_ANSWER_UNFIT;
}

static ls_batch_status copy_output(const ort_model *model, ort_span span, size_t index,
                                   const ort_answer *answer) {
    const ls_ort_tensor *tensor = &model->graph->outputs[index];
    if (answer->type != tensor->type) {
        snprintf(span.batch->message, LS_MESSAGE_BYTES,
                 "the model's output '%s' has ONNX element type %d, not float%zu", tensor->name,
                 answer->type, 8 * tensor->element_bytes);
        return LS_ANSWER_UNFIT;
    }
    if (tensor->follows_request)
        return copy_whole(span.batch, tensor, answer, span.batch->outputs[index]);
    if (answer->elements != span.rows * tensor->width ||
        !(model->graph->proven || holds_rows(answer, tensor, span.rows))) {
        explain_shape(answer, tensor, span);
        return LS_ANSWER_UNFIT;
    }
    char *rows = span.batch->outputs[index];
    copy_rows(rows + span.first * tensor->width * tensor->element_bytes, answer->data, tensor,
              span.rows);
    return LS_EVALUATED;
}

static void release_values(const ort_api *api, ort_value **values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (values[i]) api->ReleaseValue(values[i]);
}

/* An index outside a table is the request's mistake, if the request holds whole numbers. Only the
 * runtime's words tell it from other errors. */
static ls_batch_status failure(const ls_ort_graph *graph, const char *message) {
    if (!strstr(message, "out of data bounds") && !strstr(message, "invalid ind") &&
        !strstr(message, "Out of range value in index"))
        return LS_MODEL_FAILED;
    for (size_t i = 0; i < graph->input_count; i++)
        if (graph->inputs[i].type != ORT_FLOAT && graph->inputs[i].type != ORT_DOUBLE)
            return LS_REQUEST_UNFIT;
    return LS_MODEL_FAILED;
}

/* Copies the outputs to the batch, or with `shapes` only notes theirs. */
static ls_batch_status run(const ort_model *model, ort_span span, ls_ort_shape *shapes) {
    const ort_api *api = model->api;
    const ls_ort_graph *graph = model->graph;
    char *message = span.batch->message;
    ort_value *inputs[LS_MAX_TENSORS] = {0}, *outputs[LS_MAX_TENSORS] = {0};
    bool ran = wrap_inputs(model, span, inputs) &&
               CALL(Run, model->session, NULL, model->input_names, (const ort_value *const *)inputs,
                    graph->input_count, model->output_names, graph->output_count, outputs);
    ls_batch_status status = ran ? LS_EVALUATED : failure(graph, message);
    for (size_t i = 0; i < graph->output_count && status == LS_EVALUATED; i++) {
        ort_answer answer = {0};
        if (!inspect(api, outputs[i], &answer, message))
            status = LS_ANSWER_UNFIT;
        else if (shapes)
            shapes[i] = answer.shape;
        else
            status = copy_output(model, span, i, &answer);
    }
    release_values(api, inputs, graph->input_count);
    release_values(api, outputs, graph->output_count);
    return status;
}

static ls_batch_status evaluate(void *opaque, const ls_batch *batch) {
    const ort_model *model = opaque;
    ort_span span = {batch, 0, model->graph->single_rows ? 1 : batch->rows};
    ls_batch_status status = LS_EVALUATED;
    for (; span.first < batch->rows && status == LS_EVALUATED; span.first += span.rows)
        status = run(model, span, NULL);
    return status;
}

ls_batch_status ls_ort_measure(const ls_backend *backend, const ls_batch *batch,
                               ls_ort_shape *shapes) {
    return run(backend->model, (ort_span){batch, 0, batch->rows}, shapes);
}

static void destroy(void *opaque) {
    ort_model *model = opaque;
    if (model->session) model->api->ReleaseSession(model->session);
    if (model->memory) model->api->ReleaseMemoryInfo(model->memory);
    if (model->env) model->api->ReleaseEnv(model->env);
    free(model);
}

/* The library stays loaded for good: its static destructors are not safe to run early. */
static const ort_api *load_api(const char *path, char *message) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const ort_api_base *(*entry)(void) = library ? dlsym(library, "OrtGetApiBase") : NULL;
    if (!entry) {
        snprintf(message, LS_MESSAGE_BYTES, "ONNX Runtime cannot be loaded: %s", dlerror());
        return NULL;
    }
    const ort_api *api = entry()->GetApi(ORT_API_VERSION);
    if (!api)
        snprintf(message, LS_MESSAGE_BYTES, "ONNX Runtime %s is older than 1.%d",
                 entry()->GetVersionString(), ORT_API_VERSION);
    return api;
}

static bool open_session(ort_model *model, const ls_ort_graph *graph, char *message) {
    const ort_api *api = model->api;
    ort_options *options = NULL;
    /* A memory pattern is kept for every row count seen, which only tiles put a bound on. */
    bool opened =
        CALL(CreateEnv, ORT_LOG_FATAL, "longship", &model->env) &&
        CALL(DisableTelemetryEvents, model->env) &&
        CALL(CreateCpuMemoryInfo, ORT_DEVICE_ALLOCATOR, ORT_DEFAULT_MEMORY, &model->memory) &&
        CALL(CreateSessionOptions, &options) &&
        CALL(SetSessionLogSeverityLevel, options, ORT_LOG_FATAL) &&
        CALL(SetIntraOpNumThreads, options, 1) && CALL(SetInterOpNumThreads, options, 1) &&
        (graph->proven || CALL(DisableMemPattern, options)) &&
        CALL(CreateSessionFromArray, model->env, graph->model, graph->model_bytes, options,
             &model->session);
    if (options) api->ReleaseSessionOptions(options);
    return opened;
}

int ls_ort_create(ls_backend *backend, const ls_ort_graph *graph, char *message) {
    const ort_api *api = load_api(graph->library, message);
    if (!api) return -1;
    ort_model *model = malloc(sizeof *model);
    if (!model) {
        snprintf(message, LS_MESSAGE_BYTES, "out of memory");
        return -1;
    }
    *model = (ort_model){.api = api, .graph = graph};
    for (size_t i = 0; i < graph->input_count; i++) model->input_names[i] = graph->inputs[i].name;
    for (size_t i = 0; i < graph->output_count; i++)
        model->output_names[i] = graph->outputs[i].name;
    if (!open_session(model, graph, message)) {
        destroy(model);
        return -1;
    }
    *backend =
        (ls_backend){.model = model, .evaluate = evaluate, .destroy = destroy, .concurrent = 1};
    return 0;
}
