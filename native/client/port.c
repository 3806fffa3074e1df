#include "client/port.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static bool compile_fields(ls_port *port, const ls_port_spec *spec) {
    bool ok = (port->fields = calloc(ls_field_count(port), sizeof *port->fields));
    for (uint32_t i = 0; ok && i < ls_field_count(port); i++) {
        ok = ls_field_compile(&port->fields[i], &spec->fields[i]);
        int64_t values = port->fields[i].block_rows * port->fields[i].width;
        if (values > port->block_values) port->block_values = values;
    }
    return ok;
}

static bool compile_rules(ls_port *port, const ls_port_spec *spec) {
    bool ok = (port->rules = calloc(spec->rule_count + 1, sizeof *port->rules));
    for (uint32_t i = 0; ok && i < spec->rule_count; i++)
        ok = ls_rule_compile(&port->rules[i], &spec->rules[i], port->fields);
    for (uint32_t i = 0; i < spec->fallback.fill_count; i++)
        port->fields[spec->fallback.fills[i].output].falls_back = true;
    return ok && ls_rule_compile(&port->fallback, &spec->fallback, port->fields);
}

ls_port *ls_port_create(const ls_port_spec *spec) {
    ls_port *port = calloc(1, sizeof *port);
    if (!port) return NULL;
    port->spec = *spec;
    port->spec.fields = NULL, port->spec.rules = NULL, port->spec.fallback.fills = NULL;
    pthread_mutex_init(&port->telemetry_lock, NULL);
    if (ls_observations_init(&port->observations, spec->observations) &&
        compile_fields(port, spec) && compile_rules(port, spec))
        return port;
    ls_port_destroy(port);
    return NULL;
}

void ls_port_destroy(ls_port *port) {
    for (uint32_t i = 0; port->fields && i < ls_field_count(port); i++)
        ls_field_free(&port->fields[i]);
    for (uint32_t i = 0; port->rules && i < port->spec.rule_count; i++)
        ls_rule_free(&port->rules[i]);
    ls_rule_free(&port->fallback);
    ls_observations_free(&port->observations);
    pthread_mutex_destroy(&port->telemetry_lock);
    free(port->rules);
    free(port->fields);
    free(port);
}

void ls_port_topology_changed(ls_port *port) {
    port->generation++;
}

ls_standing ls_port_standing(const ls_port *port) {
    return (ls_standing){port->exchanges, port->committed, port->generation, port->fallbacks};
}

void ls_port_revoke(ls_port *port, uint64_t committed_before) {
    port->committed = committed_before;
}

size_t ls_port_observe(ls_port *port, ls_observation *observations, size_t most) {
    size_t count = 0;
    while (count < most && ls_observations_take(&port->observations, &observations[count])) count++;
    return count;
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
