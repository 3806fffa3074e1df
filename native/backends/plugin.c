#include "backends/plugin.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "include/longship_backend.h"

enum { MAX_CAPABILITIES_BYTES = 4096 };

__attribute__((format(printf, 2, 3))) static bool refuse(char *message, const char *format, ...) {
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

static int attempt(const longship_model *model, const ls_batch *batch, uint32_t number,
                   char *text) {
    const ls_identity *request = batch->request;
    longship_batch theirs = {.size = sizeof theirs,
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
    int status = model->evaluate(model->state, &theirs);
    if (theirs.device_bytes > batch->usage->device_bytes)
        batch->usage->device_bytes = theirs.device_bytes;
    return status;
}

static ls_verdict evaluate(void *model, const ls_batch *batch) {
    char text[LONGSHIP_MESSAGE_BYTES];
    int status = attempt(model, batch, 0, text);
    for (uint32_t retry = 1; status == LONGSHIP_RETRY && retry <= LONGSHIP_MAX_RETRIES; retry++) {
        batch->usage->retries++;
        status = attempt(model, batch, retry, text);
    }
    switch (status) {
    case LONGSHIP_OK:
        return LS_EVALUATED;
    case LONGSHIP_REJECT:
        refuse(batch->message, "The plug-in rejected the batch: %s.", reason(text));
        return LS_ANSWER_UNFIT;
    case LONGSHIP_RETRY:
        refuse(batch->message, "the plug-in still asked for a retry after %d: %s",
               LONGSHIP_MAX_RETRIES, reason(text));
        return LS_MODEL_FAILED;
    default:
        refuse(batch->message, "the plug-in returned status %d: %s", status, reason(text));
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
        return refuse(message, "does not export longship_backend_create. Define it in a file that "
                               "includes longship_backend.h.");
    char text[LONGSHIP_MESSAGE_BYTES] = "";
    int status = entry(config, model, text);
    return status == LONGSHIP_OK ||
           refuse(message, "could not create its model (status %d): %s", status, reason(text));
}

/* `ours` starts as zeros, and keeps them where the plug-in's struct is shorter. */
static bool read_capabilities(void *library, void *state, longship_capabilities *ours,
                              char *message) {
    __typeof__(longship_backend_capabilities) *entry =
        dlsym(library, "longship_backend_capabilities");
    const unsigned char *theirs = entry ? (const void *)entry(state) : NULL;
    if (!theirs) return true;
    size_t head = offsetof(longship_capabilities, owns_threads);
    memcpy(ours, theirs, head);
    size_t size = ours->size;
    if (ours->version > LONGSHIP_CAPABILITIES_VERSION)
        return refuse(
            message,
            "declares its capabilities in version %u, and this Longship knows only up to "
            "%d. Upgrade Longship, or rebuild the plug-in with `longship config --cflags`.",
            ours->version, LONGSHIP_CAPABILITIES_VERSION);
    if (!ours->version || size < head || size > MAX_CAPABILITIES_BYTES)
        return refuse(message,
                      "declares capabilities of version %u and size %zu. Set version to "
                      "LONGSHIP_CAPABILITIES_VERSION, and size to sizeof(longship_capabilities).",
                      ours->version, size);
    for (size_t at = sizeof *ours; at < size; at++)
        if (theirs[at])
            return refuse(message,
                          "declares a capability that this Longship does not know, at byte %zu of "
                          "longship_capabilities. Upgrade Longship, or leave that member zero.",
                          at);
    memcpy(ours, theirs, size < sizeof *ours ? size : sizeof *ours);
    return true;
}

int ls_plugin_create(ls_backend *backend, const char *path, const char *config,
                     ls_plugin_facts *facts, char *message) {
    /* It stays loaded for good: threads that it started may still be running its code. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        refuse(message,
               "cannot be loaded: %s. Build it for this machine with `cc -shared -fPIC`, linked "
               "with the libraries that it uses, and put those on LD_LIBRARY_PATH.",
               dlerror());
        return -1;
    }
    longship_model *model = calloc(1, sizeof *model);
    if (!model) refuse(message, "cannot be loaded: out of memory.");
    if (!model || !create(library, config, model, message)) {
        free(model);
        return -1;
    }
    longship_capabilities declared = {0};
    if (!model->evaluate) refuse(message, "left model->evaluate NULL. Set it when creating.");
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
                               .preferred_batch = declared.preferred_batch};
    *backend = (ls_backend){.model = model,
                            .evaluate = evaluate,
                            .destroy = destroy,
                            .workspace_bytes = declared.workspace_bytes,
                            .workspace_bytes_per_row = declared.workspace_bytes_per_row,
                            .bytes_per_row = declared.bytes_per_row,
                            .nanoseconds_per_row = declared.nanoseconds_per_row};
    return 0;
}
