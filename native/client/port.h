/* What the client's files share about ports and bindings. */
#ifndef LS_PORT_H
#define LS_PORT_H

#include "client/field.h"
#include "client/observations.h"
#include "client/rule.h"

#include <pthread.h>
#include <stdatomic.h>

struct ls_port {
    ls_port_spec spec;
    ls_field *fields;
    int64_t block_values; /* in the largest block of any field */
    ls_rule *rules, fallback;
    _Atomic uint64_t exchanges, committed, generation, fallbacks;
    atomic_flag busy; /* a stateful port has a request under way */
    ls_observations observations;
    pthread_mutex_t telemetry_lock;
    ls_rank_telemetry telemetry;
};

struct ls_binding {
    const ls_port *port;
    int64_t cells;
    ls_view views[];
};

static inline uint32_t ls_field_count(const ls_port *port) {
    return port->spec.input_count + port->spec.output_count;
}

static inline const char *ls_role(const ls_port *port, uint32_t field) {
    return field < port->spec.input_count ? "input" : "output";
}

/* Writes "<programme>: <what> on rank <rank><when>. <advice>" and returns `status`. */
__attribute__((format(printf, 6, 7))) ls_status ls_explain(char *message, const ls_port *port,
                                                           const ls_identity *when,
                                                           ls_status status, const char *advice,
                                                           const char *what, ...);

#endif
