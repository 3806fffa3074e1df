/* Keeps the inputs of a rejected request, so that it can be replayed. */
#ifndef LS_EVIDENCE_H
#define LS_EVIDENCE_H

#include "client/transfer.h"

/* `from_payload` undoes the scaling, for when the solver may have changed its fields since. */
void ls_evidence_gather(ls_evidence *evidence, const ls_transfer *transfer, bool from_payload);
void ls_evidence_free(ls_evidence *evidence);

#endif
