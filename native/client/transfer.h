/* The three passes between the solver's fields and a payload: pack, validate, commit. */
#ifndef LS_TRANSFER_H
#define LS_TRANSFER_H

#include "client/port.h"

typedef struct {
    const ls_binding *binding;
    ls_rows rows;
    ls_identity identity;
    ls_layout layout;
    char *payload;
    double *block; /* scratch, port->block_values long */
    char *message;
} ls_transfer;

ls_status ls_pack(const ls_transfer *transfer);
/* Checks every output before it writes any. */
ls_status ls_validate_and_commit(const ls_transfer *transfer);

#endif
