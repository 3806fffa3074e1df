/* A model that is called only with indices that are in range. */
#pragma once

#include "backends/backend.h"
#include "common/signature.h"

/* Some columns of an input of whole numbers. */
typedef struct {
    const char *field, *target; /* for messages. The target is as in "cells" */
    uint32_t tensor, first_column, columns;
    /* What they count through, end to end: bit 0 for the rows, and bit 1 + i for `lengths[i]`. */
    uint32_t lengths;
    int64_t base;   /* the index of the first: 0 or 1 */
    int64_t lowest; /* below `base` if the model reads such values as padding */
    /* If not negative, the number of another range, of as many entries. Padding is then allowed
     * only in the entries where that has it too. */
    int32_t padded_with;
    /* Its one column gives where each row's entries start, and then the end of the last. */
    int is_offsets;
} ls_index_range;

typedef struct {
    const ls_backend *inner;
    ls_signature signature;
    const ls_index_range *ranges;
    uint32_t range_count;
} ls_index_checks;

/* For whole requests. `checks` and what it points to must outlive the result. */
void ls_index_backend(ls_backend *backend, ls_index_checks *checks);
