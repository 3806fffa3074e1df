/* Copies each request out of shared memory, once, and checks the copy. */
#include "host/node.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static uint64_t rows_of_a_tile(const ls_backend *backend, uint64_t rows) {
    if (backend->fewest_tiles) rows = (rows + backend->fewest_tiles - 1) / backend->fewest_tiles;
    return backend->tile_rows && backend->tile_rows < rows ? backend->tile_rows : rows;
}

/* Returns what is wrong with the header, or NULL. */
static const char *read_header(ls_host *host, ls_connection *connection, bool posted) {
    const ls_programme_spec *programme = &connection->programme->spec;
    ls_identity *request = &connection->request;
    if (connection->phase == LS_AWAITING_CREDIT || connection->phase == LS_MAPPING ||
        connection->phase == LS_IN_PROGRESS)
        return "it came before the last one was answered";
    if (connection->phase == LS_AWAITING_BODY && !posted) return "it asked twice";
    memcpy(request, &connection->control->request, sizeof *request);
    uint32_t measures = connection->control->measures;
    atomic_signal_fence(memory_order_seq_cst); /* later uses must read the copies */
    if (request->contract_hash != programme->signature.hash) return "it has another contract";
    /* Models keep state by rank, and a payload keeps whatever was last written in it. */
    if (connection->rank == LS_ANY_RANK) connection->rank = request->rank;
    if (request->rank != connection->rank || request->rank < 0) return "it names another rank";
    if (!ls_lay_out(&programme->signature, request, &connection->layout) ||
        request->payload_bytes != connection->layout.total_bytes)
        return "its size does not match its rows";
    if (posted && request->payload_bytes > connection->credit) return "it was never admitted";
    if (!posted && !request->rows) return "it asked for nothing";

    connection->sampled = host->spec.profiling && measures & LS_SAMPLED;
    connection->timed = connection->sampled || measures & LS_OBSERVED;
    connection->posted = ls_stamp(connection->sampled);
    if (connection->phase != LS_AWAITING_BODY)
        connection->asked = connection->admitted = connection->posted;
    ls_choose_model(host, connection);
    connection->tile_rows = rows_of_a_tile(&connection->model->backend, request->rows);
    connection->context = ls_context_for(&connection->model->backend, connection->tile_rows, 0);
    return NULL;
}

static bool refuse_if_too_large(ls_host *host, ls_connection *connection, uint32_t state) {
    const char *name = "receive_budget";
    uint64_t needed = connection->layout.total_bytes, budget = host->spec.receive_budget;
    if (needed <= budget) {
        name = "context_budget";
        needed = connection->context.total, budget = host->spec.context_budget;
    }
    if (needed <= budget || !connection->request.rows) return false;
    snprintf(connection->control->reply.message, LS_MESSAGE_BYTES,
             "It can never fit: it needs %" PRIu64 " bytes, and %s is %" PRIu64
             ". Raise %s, or exchange fewer cells at a time.",
             needed, name, budget, name);
    connection->control->reply.outcome = LS_OUTCOME_REFUSED;
    connection->phase = LS_NO_REQUEST;
    ls_return_credit(host, connection);
    ls_change_state(host, connection, state, LS_ANSWERED);
    return true;
}

void ls_read_requests(ls_host *host, ls_slot *slot) {
    ls_connection *connection;
    TAILQ_FOREACH(connection, &slot->connections, in_slot) {
        uint32_t state = atomic_load(&connection->control->state.word);
        /* A rank rings whenever it changes this, and sets it before it sets the state. */
        connection->lending = atomic_load(&connection->control->lending);
        if (state != LS_ASKING && state != LS_POSTED) continue;
        int64_t held_after = connection->programme->held_after;
        if (held_after < INT64_MAX && connection->control->request.time_index > held_after)
            continue;
        bool posted = state == LS_POSTED;
        const char *fault = read_header(host, connection, posted);
        if (fault) return ls_fail_malformed(host, connection, fault);
        uint32_t accepted = posted ? LS_RUNNING : LS_QUEUED;
        if (!ls_change_state(host, connection, state, accepted)) return;
        if (refuse_if_too_large(host, connection, accepted)) continue;
        if (posted)
            ls_open_job(host, connection);
        else
            ls_ask_for_credit(host, connection);
    }
}
