/* A shared library that follows longship_backend.h, as a backend. */
#pragma once

#include "backends/backend.h"

/* What a plug-in declares. The values are unchecked. */
typedef struct {
    uint32_t inputs, outputs, dtype;
    uint32_t version; /* of its capabilities, or 0 if it declares none */
    uint32_t owns_threads, concurrent, input_memory, output_memory, completion;
    uint32_t persistent_device_state, recreates_workspace, alignment;
    uint64_t preferred_batch;
    uint32_t coalesce;
} ls_plugin_facts;

/* Runs the library's code. Sets the backend's sizes and estimates, and leaves its capabilities to
 * the caller. Returns 0, or -1 with `message`: LS_MESSAGE_BYTES that follow the library's name. */
int ls_plugin_create(ls_backend *backend, const char *path, const char *config,
                     ls_plugin_facts *facts, char *message);
