#include "client/carried.h"
#include "client/request.h"

#include <stdlib.h>

ls_status ls_carried_begin(ls_request *request, const ls_binding *binding, const ls_active *active,
                           double time, int64_t time_index, int submitted, ls_waybill *waybill) {
    ls_status status = ls_request_begin(request, binding, active, time, time_index, submitted);
    const ls_transfer *transfer = &request->transfer;
    *waybill = (ls_waybill){transfer->identity, transfer->layout.input_bytes, request->measures};
    return status;
}

ls_status ls_carried_pack(ls_request *request, char *payload) {
    return ls_request_pack(request, payload);
}

void ls_carried_admitted(ls_request *request) {
    ls_lap(request, &request->costs.admission);
}

void ls_carried_sent(ls_request *request) {
    ls_lap(request, &request->costs.publication);
    request->stage = LS_AWAITING_ANSWER;
}

void ls_carried_wait(ls_request *request) {
    ls_lap(request, &(uint64_t){0});
}

ls_status ls_carried_deliver(ls_request *request, ls_status status, const ls_reply *reply) {
    if (status == LS_OK) return ls_request_conclude(request, reply);
    errno = ENOBUFS; /* all that is known here of a relay's LS_NO_RESOURCES */
    return ls_request_give_up(request, status);
}

struct ls_hatch {
    ls_link link;
    ls_identity request;
    bool has_room; /* for the body, which is not yet posted */
};

ls_hatch *ls_hatch_open(const ls_port_spec *spec) {
    ls_hatch *hatch = calloc(1, sizeof *hatch);
    if (hatch && ls_link_open(&hatch->link, spec) == LS_OK) return hatch;
    free(hatch); /* which keeps errno */
    return NULL;
}

void ls_hatch_close(ls_hatch *hatch) {
    ls_link_close(&hatch->link);
    free(hatch);
}

void ls_hatch_ask(ls_hatch *hatch, const ls_waybill *waybill) {
    hatch->request = waybill->request;
    hatch->link.control->measures = waybill->measures;
    hatch->has_room = ls_link_reuse_lease(&hatch->link, hatch->request.payload_bytes);
    if (!hatch->has_room) ls_link_send(&hatch->link, LS_ASKING, &hatch->request, false);
}

ls_status ls_hatch_poll(ls_hatch *hatch) {
    if (hatch->has_room) return LS_OK;
    switch (atomic_load(&hatch->link.control->state.word)) {
    case LS_ADMITTED:
        return (hatch->has_room = ls_link_take_lease(&hatch->link)) ? LS_OK : LS_NO_RESOURCES;
    case LS_ANSWERED:
        return LS_OK;
    case LS_CLOSED:
        return LS_HOST_LOST;
    default:
        return LS_WAITING;
    }
}

char *ls_hatch_payload(const ls_hatch *hatch) {
    return hatch->link.payload.data;
}

void ls_hatch_post(ls_hatch *hatch) {
    hatch->has_room = false;
    ls_link_send(&hatch->link, LS_POSTED, &hatch->request, false);
}

const ls_reply *ls_hatch_reply(const ls_hatch *hatch) {
    return hatch->has_room ? NULL : &hatch->link.control->reply;
}

void ls_hatch_finish(ls_hatch *hatch) {
    ls_link_finish(&hatch->link);
}
