/* The two ends of an exchange whose bytes the caller carries between nodes.
 *
 *   rank:   begin, pack  -identity->       admitted, -body->     sent   <-reply, response-  deliver
 *   relay:                            ask, poll              post, poll                     finish
 */
#ifndef LS_CARRIED_H
#define LS_CARRIED_H

#include "client/client.h"

/* The body is the first `input_bytes` of the payload, and the response is the rest. */
typedef struct {
    ls_identity request;
    uint64_t input_bytes;
    uint32_t measures;
} ls_waybill;

ls_status ls_carried_begin(ls_request *request, const ls_binding *binding, const ls_active *active,
                           double time, int64_t time_index, int submitted, ls_waybill *waybill);
/* The payload is the caller's, is aligned to 8, and must last until the exchange ends. */
ls_status ls_carried_pack(ls_request *request, char *payload);
void ls_carried_admitted(ls_request *request);
void ls_carried_sent(ls_request *request);
void ls_carried_wait(ls_request *request);
/* `status` is what the relay's poll gave, or LS_TIMED_OUT. `reply` counts only with LS_OK. */
ls_status ls_carried_deliver(ls_request *request, ls_status status, const ls_reply *reply);

/* A relay's connection to its node's host. It carries one request at a time, and lends no core. */
typedef struct ls_hatch ls_hatch;

/* Only the address, contract hash, seat and timeout count. NULL if it cannot connect. */
ls_hatch *ls_hatch_open(const ls_port_spec *spec);
/* Abandons the request, if any, and returns its credit. */
void ls_hatch_close(ls_hatch *hatch);
void ls_hatch_ask(ls_hatch *hatch, const ls_waybill *waybill);
/* Never blocks. LS_OK if the request has been admitted, or has a reply. */
ls_status ls_hatch_poll(ls_hatch *hatch);
char *ls_hatch_payload(const ls_hatch *hatch);
void ls_hatch_post(ls_hatch *hatch);
/* NULL if the request has only been admitted. */
const ls_reply *ls_hatch_reply(const ls_hatch *hatch);
/* The response has been sent. */
void ls_hatch_finish(ls_hatch *hatch);

#endif
