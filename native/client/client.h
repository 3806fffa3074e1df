/* A solver rank's side of an exchange. It needs only libc.
 *
 * A port is one rank's access to one programme. A binding is a set of checked field views. A
 * request carries one exchange at a time and is reused, so a steady exchange allocates nothing.
 * Threads may share a port and its bindings, but not a request. A port outlives both.
 */
#ifndef LS_CLIENT_H
#define LS_CLIENT_H

#include "common/signature.h"

typedef enum {
    LS_OK,
    LS_WAITING,   /* nothing is wrong: handle signals, then call ls_request_resume */
    LS_BAD_FIELD, /* nothing was sent or changed */
    LS_REJECTED,  /* nothing was changed */
    LS_TIMED_OUT,
    LS_HOST_LOST,
    LS_NO_RESOURCES
} ls_status;

typedef enum { LS_CURVE_NONE, LS_CURVE_BOX_COX, LS_CURVE_YEO_JOHNSON } ls_curve;

/* y = (curve(x * inner_factor + inner_offset) - centre) * factor + offset, low <= x <= high */
typedef struct {
    double power, inner_factor, inner_offset, centre, factor, offset, low, high;
} ls_column;

typedef struct {
    char name[LS_NAME_BYTES];
    uint32_t width;
    uint32_t tensor, first_column; /* its place in the signature */
    ls_curve curve;
    const ls_column *columns; /* `width` of them */
} ls_field_spec;

typedef struct {
    char programme[LS_NAME_BYTES];
    char address[LS_NAME_BYTES]; /* of the listener, in the abstract namespace */
    ls_signature signature;
    uint32_t input_count, output_count;
    const ls_field_spec *fields; /* the inputs, then the outputs */
    int64_t rank;
    uint64_t seat; /* this rank's number on its node */
    double timeout;
    uint64_t profile_every;
} ls_port_spec;

/* The solver's memory. A cell's components are shape[1] x shape[2], in index order. */
typedef struct {
    void *data;
    ls_dtype dtype;
    int64_t shape[3];
    int64_t strides[3]; /* in bytes, of any sign */
} ls_view;

typedef enum { LS_MASK, LS_INDEX32, LS_INDEX64 } ls_active_kind;

typedef struct {
    const void *data;
    ls_active_kind kind;
    int64_t length, stride;
} ls_active;

/* Sums over the sampled exchanges. Times are in nanoseconds. */
typedef struct {
    uint64_t samples, rows, admission, publication, response_wait, round_trip, commit;
} ls_rank_telemetry;

typedef struct ls_port ls_port;
typedef struct ls_binding ls_binding;
typedef struct ls_request ls_request;

/* Copies all that it needs from `spec`. NULL if memory ran out. */
ls_port *ls_port_create(const ls_port_spec *spec);
void ls_port_destroy(ls_port *port);
void ls_port_topology_changed(ls_port *port);
uint64_t ls_port_exchanges(const ls_port *port);
ls_rank_telemetry ls_port_telemetry(ls_port *port);

ls_binding *ls_binding_create(const ls_port *port);
void ls_binding_destroy(ls_binding *binding);
/* One view a field, in the port's order. They are copied; the memory stays the caller's. */
ls_status ls_bind(ls_binding *binding, const ls_view *views, char *message);

ls_request *ls_request_create(ls_port *port);
void ls_request_destroy(ls_request *request);
const char *ls_request_message(const ls_request *request);
/* Optional: the first exchange connects if this has not. */
ls_status ls_request_connect(ls_request *request);

/* The whole exchange. `active` may be NULL. The binding must last until the exchange ends. */
ls_status ls_exchange(ls_request *request, const ls_binding *binding, const ls_active *active,
                      double time, int64_t time_index);
ls_status ls_request_resume(ls_request *request);
/* Abandons the exchange, if any, and frees its credit and storage. The request stays usable. */
void ls_request_cancel(ls_request *request);

#endif
