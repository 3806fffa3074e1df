/* A port's life, its idle requests and its counts. */
#include "client/request.h"
#include "common/traps.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(LS_HISTORY_AUDITED == LS_HISTORY_CELLS + LS_CELL_STATUSES, "one column a status");

ls_port *ls_port_create(const ls_port_spec *spec) {
    ls_port *port = malloc(sizeof *port);
    if (!port) return NULL;
    *port = (ls_port){.spec = *spec,
                      .schema = {port->spec.programme, spec->rank, &port->spec.signature,
                                 spec->input_count, spec->output_count, spec->rule_count,
                                 .stateful = spec->stateful},
                      .creator = getpid(),
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .observations = calloc(spec->observations + 1, sizeof(ls_observation))};
    port->spec.fields = NULL, port->spec.rules = NULL, port->spec.fallback.fills = NULL;
    port->spec.exact = NULL;
    if (spec->exact) {
        ls_port_spec exact = *spec->exact;
        exact.rank = spec->rank, exact.slot = spec->slot, exact.heartbeat = spec->heartbeat;
        if (!(port->exact = ls_port_create(&exact))) return ls_port_destroy(port), NULL;
        port->schema.exact = &port->exact->schema;
    }
    unsigned traps = ls_hold_traps();
    bool ok = ls_schema_compile(&port->schema, spec->fields, spec->rules, &spec->fallback);
    if (ok) ls_samples_open(&port->samples, &port->schema, spec->sample_rows, spec->seed);
    ls_restore_traps(traps);
    if (ok && (port->schema.declines || spec->sample_rows))
        ok = ls_history_open(&port->history, spec->output_count);
    if (ok && port->observations) return port;
    ls_port_destroy(port);
    return NULL;
}

static void destroy_requests(ls_request *request) {
    for (ls_request *next; request; request = next) {
        next = request->next_idle;
        ls_request_destroy(request);
    }
}

void ls_port_destroy(ls_port *port) {
    destroy_requests(port->idle);
    if (port->exact) ls_port_destroy(port->exact);
    ls_schema_free(&port->schema);
    free(port->samples.rows);
    free(port->history.rows);
    free(port->observations);
    free(port);
}

void ls_port_share_claims(ls_port *port, ls_claims *claims) {
    port->claims = claims;
}

void ls_port_close(ls_port *port) {
    if (getpid() != port->creator) { /* a thread that the fork left behind may hold these */
        pthread_mutex_init(&port->lock, NULL);
        if (port->claims) pthread_mutex_init(&port->claims->lock, NULL);
    }
    pthread_mutex_lock(&port->lock);
    ls_request *idle = port->idle;
    port->idle = NULL, port->closed = true;
    pthread_mutex_unlock(&port->lock);
    destroy_requests(idle);
}

ls_binding *ls_binding_create(const ls_port *port) {
    return ls_binding_for(&port->schema);
}

ls_status ls_port_borrow(ls_port *port, ls_request **request) {
    pthread_mutex_lock(&port->lock);
    if ((*request = port->idle)) port->idle = port->idle->next_idle;
    pthread_mutex_unlock(&port->lock);
    if (!*request && !(*request = ls_request_create(port))) return LS_NO_RESOURCES;
    port->borrowed++;
    (*request)->has_committed = false;
    return LS_OK;
}

void ls_port_return(ls_request **borrowed) {
    ls_request *request = *borrowed, *unwanted = NULL;
    if (!request) return;
    *borrowed = NULL;
    ls_port *port = request->port;
    if (request->stage != LS_REQUEST_IDLE) ls_request_cancel(request);
    pthread_mutex_lock(&port->lock);
    /* A rank with no cells keeps no storage. Nor does one with none active, unless it has other
     * requests under way: one thread's empty chunk must not disconnect the others. */
    const ls_identity *last = &request->transfer.identity;
    bool is_alone = !--port->borrowed;
    if (!request->submitted &&
        (!last->cells || (!last->rows && !request->trust.declining.input_count && is_alone)))
        unwanted = port->idle, port->idle = NULL;
    request->next_idle = port->idle;
    *(port->closed ? &unwanted : &port->idle) = request;
    pthread_mutex_unlock(&port->lock);
    destroy_requests(unwanted);
}

ls_status ls_port_start(ls_port *port, ls_request **request, const ls_binding *binding,
                        const ls_cells *cells, double time, int64_t time_index, int submit) {
    ls_status status = ls_port_borrow(port, request);
    if (status == LS_OK)
        status = (submit ? ls_submit : ls_exchange)(*request, binding, cells, time, time_index);
    if (status == LS_OK && !submit) ls_port_return(request);
    return status;
}

void ls_port_topology_changed(ls_port *port) {
    port->generation++;
    if (port->exact) port->exact->generation++;
}

ls_port_counts ls_port_count(const ls_port *port) {
    return (ls_port_counts){port->exchanges, port->committed, port->generation, port->fallbacks,
                            port->borrowed,  port->subsets,   port->version};
}

void ls_port_revoke(ls_port *port, uint64_t committed_before) {
    port->committed = committed_before;
}

void ls_port_record(ls_port *port, const ls_observation *costs, uint32_t measures) {
    pthread_mutex_lock(&port->lock);
    if (measures & LS_SAMPLED && !costs->rejected) {
        ls_rank_telemetry *sums = &port->telemetry;
        sums->samples++;
        sums->rows += costs->request.rows;
        sums->admission += costs->admission;
        sums->publication += costs->publication;
        sums->response_wait += costs->response_wait;
        sums->round_trip += costs->admission + costs->publication + costs->response_wait;
        sums->commit += costs->commit;
    }
    if (measures & LS_OBSERVED)
        port->observations[port->observations_written++ % port->spec.observations] = *costs;
    pthread_mutex_unlock(&port->lock);
}

size_t ls_port_observe(ls_port *port, ls_observation *observations, size_t most) {
    size_t count = 0;
    uint64_t capacity = port->spec.observations;
    pthread_mutex_lock(&port->lock);
    for (uint64_t unread;
         count < most && (unread = port->observations_written - port->observations_read); count++) {
        uint64_t dropped = unread > capacity ? unread - capacity : 0;
        port->observations_read += dropped;
        observations[count] = port->observations[port->observations_read++ % capacity];
        observations[count].dropped = dropped;
    }
    pthread_mutex_unlock(&port->lock);
    return count;
}

int64_t ls_port_history(ls_port *port, double *rows) {
    pthread_mutex_lock(&port->lock);
    int64_t count = port->history.count;
    if (count)
        memcpy(rows, port->history.rows, (size_t)(count * port->history.width) * sizeof *rows);
    pthread_mutex_unlock(&port->lock);
    return count;
}

ls_rank_telemetry ls_port_telemetry(ls_port *port) {
    pthread_mutex_lock(&port->lock);
    ls_rank_telemetry sums = port->telemetry;
    pthread_mutex_unlock(&port->lock);
    return sums;
}
