#include "backends/plugin.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "include/longship_backend.h"

enum { MAX_CAPABILITIES_BYTES = 4096 };

__attribute__((format(printf, 2, 3))) static bool explain(char *message, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, LS_MESSAGE_BYTES, format, arguments);
    va_end(arguments);
    return false;
}

static const char *reason(char *text) {
    text[LONGSHIP_MESSAGE_BYTES - 1] = '\0';
    return *text ? text : "it gave no reason";
}

static int call_plugin(const longship_model *model, const ls_batch *batch, uint32_t number,
                       char *text) {
    const ls_identity *request = batch->request;
    longship_batch given = {.size = sizeof given,
                            .rows = batch->rows,
                            .inputs = batch->inputs[0],
                            .outputs = batch->outputs[0],
                            .workspace = batch->workspace,
                            .message = text,
                            .rank = request->rank,
                            .exchange = request->exchange,
                            .time_index = request->time_index,
                            .time = request->time,
                            .generation = request->generation,
                            .threads = batch->threads,
                            .attempt = number,
                            .fresh_workspace = batch->fresh_workspace != 0};
    text[0] = '\0';
    int status = model->evaluate(model->state, &given);
    if (given.device_bytes > batch->usage->device_bytes)
        batch->usage->device_bytes = given.device_bytes;
    return status;
}

static ls_batch_status evaluate(void *model, const ls_batch *batch) {
    char text[LONGSHIP_MESSAGE_BYTES];
    int status = call_plugin(model, batch, 0, text);
    for (uint32_t retry = 1; status == LONGSHIP_RETRY && retry <= LONGSHIP_MAX_RETRIES; retry++) {
        batch->usage->retries++;
        status = call_plugin(model, batch, retry, text);
    }
    switch (status) {
    case LONGSHIP_OK:
        return LS_EVALUATED;
    case LONGSHIP_REJECT:
        explain(batch->message, "The plug-in rejected the batch: %s.", reason(text));
        return LS_ANSWER_UNFIT;
    case LONGSHIP_RETRY:
        explain(batch->message, "the plug-in still asked for a retry after %d: %s",
                LONGSHIP_MAX_RETRIES, reason(text));
        return LS_MODEL_FAILED;
    default:
        explain(batch->message, "the plug-in returned status %d: %s", status, reason(text));
        return LS_MODEL_FAILED;
    }
}

static void destroy(void *opaque) {
    longship_model *model = opaque;
    if (model->destroy) model->destroy(model->state);
    free(model);
}

static bool create(void *library, const char *config, longship_model *model, char *message) {
    __typeof__(longship_backend_create) *entry = dlsym(library, "longship_backend_create");
    if (!entry)
        return explain(message, "does not export longship_backend_create. Define it in a file that "
                                "includes longship_backend.h.");
    char text[LONGSHIP_MESSAGE_BYTES] = "";
    int status = entry(config, model, text);
    return status == LONGSHIP_OK ||
           explain(message, "could not create its model (status %d): %s", status, reason(text));
}

/* `copy` starts as zeros, and keeps them where the plug-in's struct is shorter. */
static bool read_capabilities(void *library, void *state, longship_capabilities *copy,
                              char *message) {
    __typeof__(longship_backend_capabilities) *entry =
        dlsym(library, "longship_backend_capabilities");
    const unsigned char *given = entry ? (const void *)entry(state) : NULL;
    if (!given) return true;
    size_t head = offsetof(longship_capabilities, owns_threads);
    memcpy(copy, given, head);
    size_t size = copy->size;
    if (copy->version > LONGSHIP_CAPABILITIES_VERSION)
        return explain(
            message,
            "declares its capabilities in version %u, and this Longship knows only up to "
            "%d. Upgrade Longship, or rebuild the plug-in with `longship config --cflags`.",
            copy->version, LONGSHIP_CAPABILITIES_VERSION);
    if (!copy->version || size < head || size > MAX_CAPABILITIES_BYTES)
        return explain(message,
                       "declares capabilities of version %u and size %zu. Set version to "
                       "LONGSHIP_CAPABILITIES_VERSION, and size to sizeof(longship_capabilities).",
                       copy->version, size);
    for (size_t at = sizeof *copy; at < size; at++)
        if (given[at])
            return explain(message,
                           "declares a capability that this Longship does not know, at byte %zu of "
                           "longship_capabilities. Upgrade Longship, or leave that member zero.",
                           at);
    memcpy(copy, given, size < sizeof *copy ? size : sizeof *copy);
    return true;
}

int ls_plugin_create(ls_backend *backend, const char *path, const char *config,
                     ls_plugin_facts *facts, char *message) {
    /* It stays loaded for good: threads that it started may still be running its code. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        explain(message,
                "cannot be loaded: %s. Build it for this machine with `cc -shared -fPIC`, linked "
                "with the libraries that it uses, and put those on LD_LIBRARY_PATH.",
                dlerror());
        return -1;
    }
    longship_model *model = calloc(1, sizeof *model);
    if (!model) explain(message, "cannot be loaded: out of memory.");
    if (!model || !create(library, config, model, message)) {
        free(model);
        return -1;
    }
    longship_capabilities declared = {0};
    if (!model->evaluate) explain(message, "left model->evaluate NULL. Set it when creating.");
    if (!model->evaluate || !read_capabilities(library, model->state, &declared, message)) {
        destroy(model);
        return -1;
    }
    *facts = (ls_plugin_facts){.inputs = model->inputs,
                               .outputs = model->outputs,
                               .dtype = model->dtype,
                               .version = declared.version,
                               .owns_threads = declared.owns_threads,
                               .concurrent = declared.concurrent,
                               .input_memory = declared.input_memory,
                               .output_memory = declared.output_memory,
                               .completion = declared.completion,
                               .persistent_device_state = declared.persistent_device_state,
                               .recreates_workspace = declared.recreates_workspace,
                               .alignment = declared.alignment,
                               .preferred_batch = declared.preferred_batch,
                               .coalesce = declared.coalesce != 0};
    *backend = (ls_backend){.model = model,
                            .evaluate = evaluate,
                            .destroy = destroy,
                            .workspace_bytes = declared.workspace_bytes,
                            .workspace_bytes_per_row = declared.workspace_bytes_per_row,
                            .bytes_per_row = declared.bytes_per_row,
                            .nanoseconds_per_row = declared.nanoseconds_per_row,
                            .reads_time = 1};
    return 0;
}
