/* liblongship: the public C interface, on the client that Python ranks call too.
 *
 * A rank has two sockets besides those to its host. Its node's agent gives it a slot and keeps its
 * records (coupling/executable/attach_server.py has those messages). Its watchdog sends it the
 * first cause, and sees its death (supervisor/watchdog/).
 */
#pragma once

#pragma GCC visibility push(default)
#include "include/longship.h"
#pragma GCC visibility pop

#include "client/port.h"

#include <sys/queue.h>

enum { LS_PACKET_BYTES = 16384, LS_ATTACH_SERVER_VERSION = 7, LS_IDENTITY_BYTES = 17 };
#define LS_ORDERS "LONGSHIP_ORDERS" /* the variable that `longship run` sets */

/* Shared with the agent and the watchdog. */
typedef struct {
    uint64_t heartbeat;
    _Atomic uint64_t stop_calls;
    _Atomic uint64_t stop_at; /* a number of calls, 0 for never, or LS_DECIDING */
    _Atomic uint64_t stop_signalled;
} ls_rank_status;
#define LS_DECIDING UINT64_MAX

typedef struct ls_transport_sums {
    uint64_t steps, samples, cells, iterations, bounded_cells, nanoseconds[5];
    SLIST_ENTRY(ls_transport_sums) next;
    char field[];
} ls_transport_sums;

typedef struct ls_programme_port {
    ls_port *port;
    struct ls_programme_port *samples; /* to the host's reservoir, or NULL */
    atomic_bool has_reported_subset;
    longship_declaration *fields;
    SLIST_HEAD(, ls_transport_sums) transports;
} ls_programme_port;

struct longship_binding {
    longship_ship *ship;
    ls_programme_port *entry;
    ls_binding *views;
    ls_request *pending;
    LIST_ENTRY(longship_binding) in_ship;
};

struct longship_ship {
    int rank, agent, watchdog;
    unsigned forks;
    double agent_seconds; /* that each of its steps may take */
    ls_rank_status *shared;
    ls_programme_port *programmes;
    ls_claims *claims;
    uint32_t programme_count;
    atomic_bool has_failed, has_survivable_error;
    pthread_mutex_t lock;       /* for the lists */
    pthread_mutex_t agent_lock; /* one question at a time */
    LIST_HEAD(, longship_binding) bindings;
};

/* messages.c. A socket is -1 if it could not be had, and so is a descriptor that did not come. */
int ls_connect_to(const char *address);
int ls_listen_at(const char *address);
__attribute__((format(printf, 3, 4))) bool ls_send(int socket, int descriptor, const char *text,
                                                   ...);
bool ls_can_receive(int socket, double seconds);
/* False at end-of-file. Without `descriptor`, the packet stays for other threads to read. */
bool ls_receive(int socket, char packet[LS_PACKET_BYTES], int *descriptor);
/* What follows the verb, or NULL if the packet has another. */
const char *ls_text_after(const char *verb, const char *packet);

/* identity.c. A variable that is empty counts as not set. */
const char *ls_variable(const char *name);
/* False if nothing tells this job's ranks from another's. */
bool ls_identify_job(int ranks, const char *files, char identity[LS_IDENTITY_BYTES]);

/* agent.c. Sets the ship's `agent`. */
longship_status ls_reach_agent(longship_ship *ship, const char *identity, const char *files);

/* forks.c */
unsigned ls_forks(void);
longship_status ls_refuse_in_child(const longship_ship *ship);
/* ship.c. A refusal is a PLAN_ERROR. */
longship_status ls_await_agent(longship_ship *ship, char packet[LS_PACKET_BYTES], int *descriptor);

/* learning.c */
longship_status ls_send_samples(longship_ship *ship, ls_programme_port *entry);

/* stop.c */
void ls_catch_stop_requests(void);

/* errors.c. Each sets this thread's message, and returns the status for the solver. */
__attribute__((format(printf, 2, 3))) longship_status ls_error(longship_status status,
                                                               const char *text, ...);
/* An error that the solver may survive. If the rank dies next, this is given as the reason. */
__attribute__((format(printf, 3, 4))) longship_status
ls_survivable_error(longship_ship *ship, longship_status status, const char *text, ...);
void ls_clear_survivable_error(longship_ship *ship);
longship_status ls_fail_run(longship_ship *ship, const char *cause, bool host_lost);
/* LONGSHIP_OK unless the run has failed, or does within that time. */
longship_status ls_check_run(longship_ship *ship, double seconds);

/* programmes.c */
bool ls_open_ports(longship_ship *ship, int manifest, uint64_t slot);
/* NULL, after a survivable error, if there is none. */
ls_programme_port *ls_find_programme(const longship_ship *ship, const char *programme);

/* binding.c */
void ls_copy_array(ls_array *copy, const longship_array *array);
ls_status ls_find_array(const ls_schema *schema, uint32_t index, const longship_array *arrays,
                        int count, ls_array *found, char *message);

/* exchange.c */
longship_status ls_connect_port(longship_ship *ship, ls_programme_port *entry);

/* records.c. `note` gets what to add to the rejection's message. */
void ls_capture(const longship_binding *binding, const ls_request *request,
                char note[LS_PACKET_BYTES]);
void ls_send_telemetry(longship_ship *ship);
