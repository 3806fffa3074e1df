#include "client/request.h"
#include "fields/jacobian.h"
#include "trust/random.h"

#include <stdlib.h>
#include <string.h>

void ls_trust_free(ls_trust *trust) {
    ls_declining_free(&trust->declining);
    ls_snapshot_free(&trust->snapshot);
    if (trust->exact) ls_request_cancel(trust->exact);
    free(trust->audited_rows.data);
    free(trust->scratch.data);
    trust->audited_rows = trust->scratch = (ls_buffer){0};
}

static ls_status out_of_memory(ls_request *request) {
    return ls_explain(request->message, &request->port->schema, NULL, LS_NO_RESOURCES, "",
                      "memory ran out for the declined cells");
}

ls_status ls_trust_begin(ls_request *request) {
    ls_trust *trust = &request->trust;
    ls_transfer *transfer = &request->transfer;
    if (!transfer->binding->cells) ls_snapshot_free(&trust->snapshot);
    if (request->submitted && !ls_take_snapshot(&trust->snapshot, transfer->binding,
                                                request->selection.rows, transfer->block))
        return out_of_memory(request);
    /* A pass of its own over the inputs costs as much as packing them. So unless the last request
     * had such cells, the packing looks for them, and starts again if it finds one. That will
     * not do if it packs other cells than the chosen ones. */
    const ls_schema *schema = &request->port->schema;
    bool expects_some = trust->declining.input_count || schema->sends_all_cells;
    transfer->checks_valid = schema->declines_inputs && !expects_some;
    ls_status status = ls_declining_begin(&trust->declining, request->selection.rows, transfer);
    if (status != LS_OK || !expects_some) return status;
    return ls_decline_inputs(&trust->declining, &request->selection, transfer);
}

static bool is_the_models(const ls_transfer *transfer, int64_t row) {
    return !ls_is_declined(transfer, row) &&
           !(transfer->fallback_count && transfer->uses_fallback[row]);
}

/* An audit changes no result, so it leaves out a cell that the exact programme would refuse. */
static bool exact_takes(ls_request *exact, int64_t cell, char *payload, ls_layout layout) {
    ls_transfer one = exact->transfer;
    one.rows = (ls_rows){&cell, 0, 1}, one.payload = payload, one.layout = layout;
    return ls_pack(&one) == LS_OK;
}

static bool choose_audited(ls_request *request) {
    ls_trust *trust = &request->trust;
    const ls_transfer *transfer = &request->transfer;
    double share = request->port->spec.audit;
    if (!share) return true;
    ls_layout layout;
    ls_lay_out(&request->port->exact->spec.signature, &(ls_identity){.rows = 1}, &layout);
    char *payload = ls_reserve(&trust->scratch, layout.input_bytes);
    int64_t *rows = ls_reserve(&trust->audited_rows, (size_t)transfer->rows.count * sizeof *rows);
    if (!payload || !rows) return false;
    uint64_t random = ls_seed((uint64_t)transfer->identity.rank, transfer->identity.exchange);
    ls_chooser chooser = ls_choose(share);
    for (int64_t row; (row = ls_next_chosen(&chooser, &random)) < transfer->rows.count;)
        if (is_the_models(transfer, row) &&
            exact_takes(trust->exact, ls_cell(transfer->rows, row), payload, layout))
            rows[trust->audited_count++] = row;
    return true;
}

static bool prepare_exact(ls_request *request) {
    ls_trust *trust = &request->trust;
    ls_port *port = request->port->exact;
    if (!trust->exact_binding && !(trust->exact_binding = ls_binding_create(port))) return false;
    if (!trust->exact && !(trust->exact = ls_request_create(port))) return false;
    ls_request *exact = trust->exact;
    ls_bind_part(trust->exact_binding, trust->declined.binding);
    exact->parent = request;
    exact->measures = request->measures & LS_SAMPLED;
    exact->transfer.binding = trust->exact_binding;
    exact->transfer.message = request->message;
    exact->transfer.bad_row = -1;
    exact->transfer.identity = request->transfer.identity;
    exact->transfer.identity.contract_hash = port->spec.signature.hash;
    memset(exact->transfer.identity.lengths, 0, sizeof exact->transfer.identity.lengths);
    return choose_audited(request);
}

static ls_status begin_exact(ls_request *request, int64_t *list) {
    ls_trust *trust = &request->trust;
    int64_t count = trust->declined.rows.count, *audited = trust->audited_rows.data;
    for (int64_t i = 0; i < trust->audited_count; i++)
        list[count++] = ls_cell(request->transfer.rows, audited[i]);
    ls_status status = ls_request_lay_out(trust->exact, (ls_rows){list, 0, count});
    if (status != LS_OK) return status;
    trust->exact->stage = LS_AWAITING_ADMISSION;
    return LS_WAITING;
}

ls_status ls_trust_validate(ls_request *request) {
    ls_trust *trust = &request->trust;
    const ls_transfer *transfer = &request->transfer;
    ls_transfer *declined = &trust->declined;
    *declined = (ls_transfer){request->submitted ? trust->snapshot.binding : transfer->binding,
                              .identity = transfer->identity,
                              .block = transfer->block,
                              .offence = transfer->offence,
                              .bad_row = -1,
                              .message = transfer->message};
    trust->audited_count = 0;
    if (request->port->exact && !prepare_exact(request)) return out_of_memory(request);
    int64_t *list = ls_list_declined(&trust->declining, transfer, trust->audited_count);
    if (!list) return LS_NO_RESOURCES;
    declined->rows = (ls_rows){list, 0, trust->declining.input_count + transfer->declined_count};
    if (request->port->exact) return begin_exact(request, list);
    if (request->port->schema.fallback.fill_count)
        return ls_read_declined_fills(&request->filling, declined);
    return declined->rows.count && !request->claim.status ? ls_reject_declined(declined) : LS_OK;
}

ls_status ls_trust_validate_exact(ls_request *request, const ls_reply *reply) {
    ls_trust *trust = &request->trust;
    ls_transfer *transfer = &trust->exact->transfer;
    /* Only the declined cells are checked, and written. The layout stays that of all the rows. */
    transfer->rows.count = trust->declined.rows.count;
    ls_status status = ls_validate(transfer, reply->extremes);
    trust->declined.bad_row = transfer->bad_row;
    return status;
}

/* Adds the squares of the errors, and of the exact values, for each output. */
static void audit(ls_request *request, double *row) {
    const ls_trust *trust = &request->trust;
    const ls_schema *schema = &request->port->schema;
    const ls_transfer *exact = &trust->exact->transfer;
    const int64_t *audited = trust->audited_rows.data;
    row[LS_HISTORY_AUDITED] = (double)trust->audited_count;
    double *sums = row + LS_HISTORY_ERRORS;
    for (uint32_t index = schema->input_count; index < ls_field_count(schema); index++, sums += 2) {
        int64_t same = ls_find_field(schema->exact, schema->names[index], true);
        if (same < 0 || schema->exact->fields[same].spec.source_count) continue;
        for (int64_t i = 0, width = schema->fields[index].width; i < trust->audited_count; i++) {
            const double *wanted =
                ls_answer_of(exact, (uint32_t)same, trust->declined.rows.count + i, exact->block);
            const double *found =
                ls_answer_of(&request->transfer, index, audited[i], request->block);
            if (ls_find_overflow(wanted, width, 1e140) >= 0) continue;
            for (int64_t j = 0; j < width; j++)
                sums[0] += (found[j] - wanted[j]) * (found[j] - wanted[j]),
                    sums[1] += wanted[j] * wanted[j];
        }
    }
}

static ls_cell_status fate_of_declined(const ls_port *port) {
    return port->exact                        ? LS_CELL_EXACT
           : port->schema.fallback.fill_count ? LS_CELL_FALLBACK
                                              : LS_CELL_DECLINED;
}

void ls_trust_note(ls_request *request, uint64_t version) {
    ls_port *port = request->port;
    const ls_trust *trust = &request->trust;
    const ls_transfer *transfer = &request->transfer;
    const ls_identity *identity = &transfer->identity;
    if (port->exact && port->spec.sample_rows)
        ls_offer_answers(&port->samples, &trust->declined, &trust->exact->transfer);
    double row[port->history.width], *cells = row + LS_HISTORY_CELLS;
    memset(row, 0, sizeof row);
    row[LS_HISTORY_START] =
        identity->time_index < 0 ? (double)(identity->exchange - 1) : (double)identity->time_index;
    row[LS_HISTORY_VERSION] = (double)version;
    int64_t declined = trust->declined.rows.count, filled = transfer->fallback_count;
    int64_t answered = transfer->rows.count - transfer->declined_count - filled;
    cells[LS_CELL_MODEL] = (double)answered;
    cells[LS_CELL_BYPASS] = (double)request->filling.bypassed;
    cells[LS_CELL_FALLBACK] = (double)filled;
    cells[fate_of_declined(port)] += (double)declined;
    cells[LS_CELL_SKIPPED] = (double)(transfer->binding->cells - answered - filled - declined -
                                      request->filling.bypassed);
    if (trust->audited_count) audit(request, row);
    pthread_mutex_lock(&port->lock);
    ls_history_add(&port->history, row);
    pthread_mutex_unlock(&port->lock);
}

int64_t ls_trust_commit(ls_request *request) {
    ls_trust *trust = &request->trust;
    ls_cell_status fate = fate_of_declined(request->port);
    if (fate == LS_CELL_EXACT) ls_commit(&trust->exact->transfer);
    if (fate == LS_CELL_FALLBACK) ls_commit_declined_fills(&request->filling, &trust->declined);
    if (request->claim.status)
        ls_write_status(&request->status, trust->declined.rows, fate, request->block);
    return fate == LS_CELL_FALLBACK ? trust->declined.rows.count : 0;
}
