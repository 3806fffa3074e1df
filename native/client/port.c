#include "client/port.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

ls_port *ls_port_create(const ls_port_spec *spec) {
    ls_port *port = calloc(1, sizeof *port);
    if (!port) return NULL;
    port->spec = *spec;
    port->spec.fields = NULL;
    pthread_mutex_init(&port->telemetry_lock, NULL);
    bool ok = (port->fields = calloc(ls_field_count(port), sizeof *port->fields));
    for (uint32_t i = 0; ok && i < ls_field_count(port); i++) {
        ok = ls_field_compile(&port->fields[i], &spec->fields[i]);
        int64_t values = port->fields[i].block_rows * port->fields[i].width;
        if (values > port->block_values) port->block_values = values;
    }
    if (ok) return port;
    ls_port_destroy(port);
    return NULL;
}

void ls_port_destroy(ls_port *port) {
    for (uint32_t i = 0; port->fields && i < ls_field_count(port); i++)
        ls_field_free(&port->fields[i]);
    pthread_mutex_destroy(&port->telemetry_lock);
    free(port->fields);
    free(port);
}

void ls_port_topology_changed(ls_port *port) {
    port->generation++;
}

uint64_t ls_port_exchanges(const ls_port *port) {
    return port->exchanges;
}

ls_rank_telemetry ls_port_telemetry(ls_port *port) {
    pthread_mutex_lock(&port->telemetry_lock);
    ls_rank_telemetry sums = port->telemetry;
    pthread_mutex_unlock(&port->telemetry_lock);
    return sums;
}

ls_status ls_explain(char *message, const ls_port *port, const ls_identity *when, ls_status status,
                     const char *advice, const char *what, ...) {
    char problem[LS_MESSAGE_BYTES / 2], moment[80] = "";
    va_list arguments;
    va_start(arguments, what);
    vsnprintf(problem, sizeof problem, what, arguments);
    va_end(arguments);
    if (when)
        snprintf(moment, sizeof moment, " (exchange %" PRIu64 ", t=%.9g)", when->exchange,
                 when->time);
    snprintf(message, LS_MESSAGE_BYTES,
             "%s: %s on rank %" PRId64 "%s. %.600s%sNo field was changed.", port->spec.programme,
             problem, port->spec.rank, moment, advice, *advice ? " " : "");
    return status;
}
