/* select cells -> admission -> pack -> post -> wait -> validate -> commit
 *
 * Every way out other than an answer closes the connection. That one rule returns the credit and
 * stops the host's work, whatever stage the request had reached.
 */
#include "client/request.h"
#include "common/traps.h"
#include "fields/cell_axes.h"
#include "fields/jacobian.h"
#include "fields/rejected.h"
#include "views/overlap.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

ls_request *ls_request_create(ls_port *port) {
    size_t bytes = sizeof(ls_request) + (size_t)port->schema.block_values * sizeof(double);
    ls_request *request = aligned_alloc(64, (bytes + 63) / 64 * 64);
    if (!request) return NULL;
    const ls_schema *schema = &port->schema;
    *request = (ls_request){
        .port = port,
        .claim = {port, schema->output_count, .names = schema->names + schema->input_count}};
    request->transfer.block = request->block;
    request->transfer.message = request->message;
    return request;
}

static void become_idle(ls_request *request) {
    if (request->stage != LS_REQUEST_IDLE && request->port->spec.stateful)
        atomic_flag_clear(&request->port->busy);
    ls_claim_release(&request->claim);
    request->stage = LS_REQUEST_IDLE;
}

void ls_request_cancel(ls_request *request) {
    ls_link_close(&request->link);
    ls_selection_free(&request->selection);
    ls_filling_free(&request->filling);
    free(request->slopes.data);
    request->slopes = (ls_buffer){0};
    ls_trust_free(&request->trust);
    ls_rejected_free(&request->rejected);
    become_idle(request);
}

int ls_request_has_committed(const ls_request *request) {
    return request->has_committed;
}

void ls_request_destroy(ls_request *request) {
    ls_request_cancel(request);
    if (request->trust.exact) ls_request_destroy(request->trust.exact);
    ls_binding_destroy(request->trust.exact_binding);
    free(request);
}

const char *ls_request_message(const ls_request *request) {
    return request->message;
}

const ls_rejected *ls_request_rejected(const ls_request *request) {
    return request->rejected.rows ? &request->rejected : NULL;
}

#define EXPLAIN(request, status, ...)                                                              \
    ls_explain((request)->transfer.message, &(request)->port->schema,                              \
               &(request)->transfer.identity, status, __VA_ARGS__)

ls_status ls_request_fail(ls_request *request, ls_status status) {
    if (status == LS_TIMED_OUT)
        EXPLAIN(request, status, "If the model needs longer, raise timeout.",
                "timed out after %g s waiting for %s", request->port->spec.timeout,
                request->stage == LS_AWAITING_ADMISSION ? "room in the receive budget"
                                                        : "the ModelHost's answer");
    else if (status == LS_HOST_LOST)
        EXPLAIN(request, status, "", "the connection to the ModelHost was lost");
    else if (status == LS_NO_RESOURCES)
        EXPLAIN(request, status, "Check the job's limits on memory and open files.",
                "shared memory could not be set up (%s)", strerror(errno));
    ls_request_cancel(request->parent ?: request);
    return status;
}

static ls_status view_status(ls_request *request, const ls_binding *binding,
                             const ls_array *array) {
    const ls_schema *schema = binding->schema;
    const char *fault = ls_array_fault(array);
    if (fault || array->dtype != LS_INT8)
        return ls_explain(request->message, schema, NULL, LS_BAD_FIELD,
                          "Pass an int8 array with one entry a cell.", "the cells' status %s",
                          fault ? fault : "is not int8");
    if (ls_view_per_cell(&request->status, array, "the cells' status", binding, request->message))
        return LS_BAD_FIELD;
    bool overlaps = ls_find_self_overlap(&request->status) != LS_APART;
    for (uint32_t i = schema->input_count; i < ls_field_count(schema); i++)
        overlaps |= ls_find_overlap(&binding->views[i], &request->status) != LS_APART;
    if (overlaps)
        return ls_explain(request->message, schema, NULL, LS_BAD_FIELD,
                          "Give it memory of its own.",
                          "the cells' status overlaps itself or an output");
    request->claim.status = &request->status;
    return LS_OK;
}

ls_status ls_request_lay_out(ls_request *request, ls_rows rows) {
    ls_transfer *transfer = &request->transfer;
    transfer->rows = rows;
    transfer->identity.rows = (uint64_t)rows.count;
    if (request->port->schema.sends_all_cells) {
        transfer->identity.rows = (uint64_t)transfer->binding->cells;
        memcpy(transfer->identity.lengths, transfer->binding->lengths,
               sizeof transfer->identity.lengths);
    }
    if (!ls_lay_out(&request->port->spec.signature, &transfer->identity, &transfer->layout))
        return EXPLAIN(request, LS_BAD_FIELD, "", "%" PRId64 " cells are too many", rows.count);
    transfer->identity.payload_bytes = transfer->layout.total_bytes;
    return ls_find_input_slopes(transfer, &request->slopes);
}

static ls_status take_selection(ls_request *request) {
    ls_status status = ls_request_lay_out(request, request->selection.rows);
    return status == LS_OK ? ls_read_fills(&request->filling, &request->transfer) : status;
}

static ls_status choose_rows(ls_request *request, const ls_array *active) {
    ls_transfer *transfer = &request->transfer;
    ls_status status = ls_select(&request->selection, transfer->binding, active, transfer->block,
                                 request->message);
    if (status == LS_OK && request->port->spec.mixes_rows && request->selection.rows.count &&
        request->selection.rows.count < transfer->binding->cells)
        request->port->subsets++;
    if (status == LS_OK) status = ls_match_rules(&request->filling, &request->selection, transfer);
    if (status == LS_OK && request->port->schema.declines) status = ls_trust_begin(request);
    return status == LS_OK ? take_selection(request) : status;
}

ls_status ls_request_begin(ls_request *request, const ls_binding *binding, const ls_cells *cells,
                           double time, int64_t time_index, bool submitted) {
    ls_port *port = request->port;
    const ls_port_spec *spec = &port->spec;
    ls_heartbeat(request);
    if (request->rejected.rows) ls_rejected_free(&request->rejected);
    request->submitted = submitted;
    request->claim.views = binding->views + spec->input_count;
    request->claim.status = NULL;
    if (cells && cells->status && view_status(request, binding, cells->status)) return LS_BAD_FIELD;
    if (port->schema.unfilled && !request->claim.status)
        return ls_explain(request->message, &port->schema, NULL, LS_BAD_FIELD,
                          "Name it in every fill and in exact=, or pass status= (cell_status in C "
                          "and Fortran) to tell those cells.",
                          "%s would leave old values in the Jacobian '%s'",
                          port->schema.declines ? "a cell that the model does not answer"
                                                : "a bypass or the fallback",
                          port->schema.unfilled);
    if (ls_claim_outputs(&request->claim, submitted, request->message)) return LS_BAD_FIELD;
    if (spec->stateful && atomic_flag_test_and_set(&port->busy)) {
        ls_claim_release(&request->claim);
        return ls_explain(request->message, &port->schema, NULL, LS_BAD_FIELD,
                          "Its model has state, so wait for that one or cancel it first.",
                          "another request is still pending");
    }
    request->stage = LS_AWAITING_ADMISSION;
    uint64_t exchange = ++port->exchanges;
    request->measures = spec->observations ? LS_OBSERVED : 0;
    if (spec->profile_every && exchange % spec->profile_every == 0) request->measures |= LS_SAMPLED;
    if (request->measures) {
        request->costs = (ls_observation){0};
        request->lap_began = ls_stamp(true);
    }
    request->transfer.binding = binding;
    request->transfer.bad_row = -1;
    request->transfer.declined_count = request->trust.declined.rows.count = 0;
    request->transfer.identity = (ls_identity){.exchange = exchange,
                                               .time_index = time_index,
                                               .generation = port->generation,
                                               .time = time,
                                               .rank = spec->rank,
                                               .contract_hash = spec->signature.hash,
                                               .committed = port->committed,
                                               .cells = (uint64_t)binding->cells};
    unsigned traps = ls_hold_traps();
    ls_status status = choose_rows(request, cells ? cells->active : NULL);
    ls_restore_traps(traps);
    if (status != LS_OK) become_idle(request);
    ls_lap(request, &request->costs.publication);
    return status;
}

ls_status ls_request_pack(ls_request *request, char *payload) {
    request->transfer.payload = payload;
    unsigned traps = ls_hold_traps();
    ls_status status = ls_pack(&request->transfer);
    if (status != LS_OK && request->transfer.checks_valid) { /* the cell may be a declined one */
        request->transfer.checks_valid = false, request->transfer.bad_row = -1;
        status =
            ls_decline_inputs(&request->trust.declining, &request->selection, &request->transfer);
        if (status == LS_OK) status = take_selection(request);
        if (status == LS_OK) status = ls_pack(&request->transfer);
    }
    ls_restore_traps(traps);
    ls_lap(request, &request->costs.publication);
    return status == LS_OK ? LS_OK : ls_request_fail(request, status);
}

static void record(ls_request *request, const ls_reply *reply, ls_status status) {
    const ls_transfer *transfer = &request->transfer;
    ls_observation *costs = &request->costs;
    ls_lap(request, &costs->commit);
    costs->request = transfer->identity;
    costs->rejected = status != LS_OK;
    costs->bypassed = (uint64_t)request->filling.bypassed;
    costs->fallbacks = status == LS_OK ? (uint64_t)transfer->fallback_count : 0;
    costs->input_bytes = transfer->layout.input_bytes;
    costs->output_bytes = transfer->layout.total_bytes - transfer->layout.input_bytes;
    costs->retries = reply->retries;
    costs->device_bytes = reply->device_bytes;
    costs->compute = reply->compute;
    ls_port_record(request->port, costs, request->measures);
}

/* Whether the reply is an answer to this request, on these cells. */
static ls_status check_reply(ls_request *request, const ls_reply *reply) {
    const ls_identity *asked = &request->transfer.identity;
    if (reply->outcome == LS_OUTCOME_REFUSED)
        return EXPLAIN(request, LS_BAD_FIELD, reply->message,
                       "a request of %" PRIu64 " cells was refused", asked->rows);
    if (memcmp(&reply->answered, asked, sizeof *asked))
        return EXPLAIN(request, LS_REJECTED, "", "the response answers another request");
    uint64_t generation = request->port->generation;
    if (asked->generation != generation)
        return EXPLAIN(request, LS_REJECTED, "Its cells may no longer exist. Exchange again.",
                       "the response is from topology generation %" PRIu64 ", not %" PRIu64 ",",
                       asked->generation, generation);
    return LS_OK;
}

static ls_status check_fit(ls_request *request, const ls_reply *reply) {
    if (reply->outcome == LS_OUTCOME_EVALUATED) return LS_OK;
    return EXPLAIN(request, LS_REJECTED, reply->message,
                   "the model's answer does not fit the declared outputs");
}

static void keep_rejected(ls_request *request, const ls_transfer *transfer, uint64_t version) {
    const ls_link *link = &request->link;
    bool from_payload = request->submitted && transfer == &request->transfer;
    if (from_payload && ls_link_lost_inputs(link)) return;
    ls_rejected_keep(&request->rejected, transfer, request->port->spec.capture_bytes, from_payload);
    request->rejected.version = version;
    if (from_payload && ls_link_lost_inputs(link)) ls_rejected_free(&request->rejected);
}

static ls_status validate(ls_request *request, const ls_reply *reply) {
    ls_transfer *transfer = &request->transfer;
    ls_status status = check_fit(request, reply);
    if (status == LS_OK) status = ls_validate(transfer, reply->extremes);
    if (status == LS_OK) status = ls_validate_fallbacks(&request->filling, transfer);
    if (status == LS_OK && request->port->schema.declines)
        status = ls_trust_validate(request), transfer = &request->trust.declined;
    if (status == LS_REJECTED) keep_rejected(request, transfer, reply->version);
    return status;
}

static ls_status validate_exact(ls_request *request, const ls_reply *reply) {
    ls_status status = check_fit(request->trust.exact, reply);
    if (status == LS_OK) status = ls_trust_validate_exact(request, reply);
    if (status == LS_REJECTED)
        keep_rejected(request, &request->trust.declined, request->answer.version);
    return status;
}

static void commit(ls_request *request, const ls_reply *reply) {
    ls_transfer *transfer = &request->transfer;
    if (request->port->history.rows) ls_trust_note(request, reply->version);
    ls_commit(transfer);
    ls_commit_fills(&request->filling, transfer);
    if (request->claim.status) ls_commit_status(&request->filling, transfer, &request->status);
    if (request->trust.declined.rows.count) transfer->fallback_count += ls_trust_commit(request);
    atomic_store_explicit(&request->port->version, reply->version, memory_order_relaxed);
    if (transfer->identity.rows)
        atomic_store_explicit(&request->port->committed, transfer->identity.exchange,
                              memory_order_release);
    if (transfer->fallback_count) request->port->fallbacks += (uint64_t)transfer->fallback_count;
}

ls_status ls_request_conclude(ls_request *answered, const ls_reply *reply) {
    ls_request *request = answered->parent ?: answered;
    ls_lap(request, request->stage == LS_AWAITING_ADMISSION ? &request->costs.admission
                                                            : &request->costs.response_wait);
    unsigned traps = ls_hold_traps();
    ls_status status = check_reply(answered, reply);
    if (status == LS_OK)
        status = answered->parent ? validate_exact(request, reply) : validate(request, reply);
    if (answered->parent) become_idle(answered), reply = &request->answer;
    if ((request->has_committed = status == LS_OK)) commit(request, reply);
    ls_restore_traps(traps);
    if (status == LS_WAITING) {
        ls_lap(request, &request->costs.commit);
        memcpy(&request->answer, reply, offsetof(ls_reply, message));
        request->stage = LS_AWAITING_EXACT;
        return status;
    }
    if (request->measures && status != LS_BAD_FIELD) record(request, reply, status);
    become_idle(request);
    return status;
}
