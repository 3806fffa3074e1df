/* A later version of a model, whose tensors are not those that the ranks pack. */
#pragma once

#include "backends/backend.h"
#include "common/signature.h"

/* Where one field lies: first in the payload's tensors, then in the model's. Either both types are
 * floats, or they are the same. */
typedef struct {
    uint32_t tensors[2], columns[2], width;
} ls_field_places;

/* Both signatures number their lengths alike. `inner` must outlive the result. Returns 0 if memory
 * ran out. */
int ls_adapter_backend(ls_backend *backend, const ls_backend *inner, const ls_signature *payload,
                       const ls_signature *model, const ls_field_places *fields, uint32_t count);
