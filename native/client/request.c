/* One exchange, as a state machine, so that a long wait can return to its caller and go on.
 *
 *   select cells -> admission -> pack -> post -> wait -> validate -> commit
 *
 * Every way out other than an answer closes the connection. That one rule returns the credit and
 * stops the host's work, whatever stage the request had reached.
 */
#include "client/link.h"
#include "client/selection.h"
#include "client/transfer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef enum { AT_REST, AWAITING_ADMISSION, AWAITING_ANSWER } stage;

struct ls_request {
    ls_port *port;
    stage stage;
    ls_link link;
    ls_patience patience;
    ls_selection selection;
    ls_transfer transfer;
    bool sampled;
    int64_t started, admitted, posted;
    char message[LS_MESSAGE_BYTES];
    _Alignas(64) double block[];
};

ls_request *ls_request_create(ls_port *port) {
    size_t bytes = sizeof(ls_request) + (size_t)port->block_values * sizeof(double);
    ls_request *request = aligned_alloc(64, (bytes + 63) / 64 * 64);
    if (!request) return NULL;
    *request = (ls_request){.port = port};
    request->transfer.block = request->block;
    request->transfer.message = request->message;
    return request;
}

void ls_request_cancel(ls_request *request) {
    ls_link_close(&request->link);
    ls_selection_free(&request->selection);
    request->stage = AT_REST;
}

void ls_request_destroy(ls_request *request) {
    ls_request_cancel(request);
    free(request);
}

const char *ls_request_message(const ls_request *request) {
    return request->message;
}

#define EXPLAIN(request, status, ...)                                                              \
    ls_explain((request)->message, (request)->port, &(request)->transfer.identity, status,         \
               __VA_ARGS__)

static ls_status give_up(ls_request *request, ls_status status) {
    if (status == LS_TIMED_OUT)
        EXPLAIN(request, status, "If the model needs longer, raise timeout.",
                "timed out after %g s waiting for %s", request->port->spec.timeout,
                request->stage == AWAITING_ADMISSION ? "room in the receive budget"
                                                     : "the ModelHost's answer");
    else if (status == LS_HOST_LOST)
        EXPLAIN(request, status, "", "the connection to the ModelHost was lost");
    else if (status == LS_NO_RESOURCES)
        EXPLAIN(request, status, "Check the job's limits on memory and open files.",
                "shared memory could not be set up (%s)", strerror(errno));
    ls_request_cancel(request);
    return status;
}

ls_status ls_request_connect(ls_request *request) {
    if (request->link.control) return LS_OK;
    ls_status status = ls_link_open(&request->link, &request->port->spec);
    return status == LS_OK ? LS_OK : give_up(request, status);
}

static ls_status pack_and_post(ls_request *request) {
    request->admitted = ls_stamp(request->sampled);
    request->transfer.payload = request->link.payload.data;
    ls_status status = ls_pack(&request->transfer);
    if (status != LS_OK) return give_up(request, status);
    /* Stamped first: the ring may hand this core to the worker at once. */
    request->posted = ls_stamp(request->sampled);
    ls_link_send(&request->link, LS_POSTED, &request->transfer.identity, true);
    request->stage = AWAITING_ANSWER;
    return LS_OK;
}

static void record(ls_request *request, int64_t answered) {
    ls_port *port = request->port;
    int64_t committed = ls_stamp(true);
    pthread_mutex_lock(&port->telemetry_lock);
    ls_rank_telemetry *sums = &port->telemetry;
    sums->samples++;
    sums->rows += request->transfer.identity.rows;
    sums->admission += (uint64_t)(request->admitted - request->started);
    sums->publication += (uint64_t)(request->posted - request->admitted);
    sums->response_wait += (uint64_t)(answered - request->posted);
    sums->round_trip += (uint64_t)(answered - request->started);
    sums->commit += (uint64_t)(committed - answered);
    pthread_mutex_unlock(&port->telemetry_lock);
}

static ls_status judge(ls_request *request) {
    const ls_control *control = request->link.control;
    const ls_identity *asked = &request->transfer.identity;
    if (control->outcome == LS_OUTCOME_REFUSED)
        return EXPLAIN(request, LS_BAD_FIELD, control->message,
                       "a request of %" PRIu64 " cells can never fit", asked->rows);
    if (control->outcome != LS_OUTCOME_EVALUATED)
        return EXPLAIN(request, LS_REJECTED, control->message,
                       "the model's answer does not fit the declared outputs");
    if (memcmp(&control->answered, asked, sizeof *asked))
        return EXPLAIN(request, LS_REJECTED, "", "the response answers another request");
    if (asked->generation != request->port->generation)
        return EXPLAIN(request, LS_REJECTED, "Its cells may no longer exist. Exchange again.",
                       "the response is from topology generation %" PRIu64 ", not %" PRIu64 ",",
                       asked->generation, (uint64_t)request->port->generation);
    return LS_OK;
}

static ls_status conclude(ls_request *request) {
    int64_t answered = ls_stamp(request->sampled);
    ls_status status = judge(request);
    if (status == LS_OK) status = ls_validate_and_commit(&request->transfer);
    ls_link_finish(&request->link);
    request->stage = AT_REST;
    if (request->sampled && status == LS_OK) record(request, answered);
    return status;
}

ls_status ls_request_resume(ls_request *request) {
    for (;;) {
        ls_status status = ls_link_await(&request->link, &request->patience);
        if (status != LS_OK) return status == LS_WAITING ? status : give_up(request, status);
        if (request->stage == AWAITING_ANSWER || request->link.control->state.word != LS_ADMITTED)
            return conclude(request);
        if (!ls_link_take_lease(&request->link)) return give_up(request, LS_NO_RESOURCES);
        if ((status = pack_and_post(request)) != LS_OK) return status;
    }
}

static ls_status prepare(ls_request *request, const ls_binding *binding, const ls_active *active,
                         double time, int64_t time_index) {
    const ls_port_spec *spec = &request->port->spec;
    ls_transfer *transfer = &request->transfer;
    uint64_t exchange = ++request->port->exchanges;
    request->sampled = spec->profile_every && exchange % spec->profile_every == 0;
    request->started = ls_stamp(request->sampled);
    request->patience =
        (ls_patience){.limit = spec->timeout < 9e9 ? (int64_t)(spec->timeout * 1e9) : INT64_MAX};

    ls_status status = ls_select(&request->selection, binding, active, request->message);
    if (status != LS_OK) return status;
    transfer->binding = binding;
    transfer->rows = request->selection.rows;
    uint64_t rows = (uint64_t)transfer->rows.count;
    bool possible = ls_lay_out(&spec->signature, rows, &transfer->layout);
    transfer->identity = (ls_identity){.exchange = exchange,
                                       .time_index = time_index,
                                       .generation = request->port->generation,
                                       .time = time,
                                       .rank = spec->rank,
                                       .contract_hash = spec->signature.hash,
                                       .rows = rows,
                                       .payload_bytes = transfer->layout.total_bytes};
    if (possible) return LS_OK;
    return EXPLAIN(request, LS_BAD_FIELD, "", "%" PRIu64 " cells are too many", rows);
}

ls_status ls_exchange(ls_request *request, const ls_binding *binding, const ls_active *active,
                      double time, int64_t time_index) {
    ls_status status = prepare(request, binding, active, time, time_index);
    if (status == LS_OK) status = ls_request_connect(request);
    if (status != LS_OK) return status;
    const ls_identity *identity = &request->transfer.identity;
    request->link.control->sampled = request->sampled;
    /* An empty rank posts too: that frees its storage, and offers its core to the others. */
    if (!identity->rows || ls_link_reuse_lease(&request->link, identity->payload_bytes)) {
        if ((status = pack_and_post(request)) != LS_OK) return status;
    } else {
        ls_link_send(&request->link, LS_ASKING, identity, true);
        request->stage = AWAITING_ADMISSION;
    }
    return ls_request_resume(request);
}
