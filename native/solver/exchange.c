/* Exchanges. A binding borrows a connected request for each, so binding anew costs no connection.
 */
#include "client/overlap.h"
#include "solver/ship.h"

#include <stdlib.h>

/* Each takes two descriptors, and the usual limit on those is 1,024. */
enum { MOST_PENDING = 256 };

static ls_carrier *new_carrier(ls_entrance *entrance) {
    ls_carrier *carrier = malloc(sizeof *carrier);
    if (carrier && (carrier->request = ls_request_create(entrance->port))) return carrier;
    free(carrier);
    return NULL;
}

static ls_status check_claims(const longship_binding *binding, bool submit, char *message) {
    const ls_port *port = binding->entrance->port;
    const longship_binding *other;
    if (binding->pending)
        return ls_explain(message, port, NULL, LS_BAD_FIELD, "Wait for it or cancel it first.",
                          "this binding has a pending request");
    if (submit && binding->ship->pending_count >= MOST_PENDING)
        return ls_explain(message, port, NULL, LS_BAD_FIELD, "Wait for some first.",
                          "%d requests are pending", MOST_PENDING);
    LIST_FOREACH(other, &binding->ship->pending, in_pending) {
        const ls_port *theirs = other->entrance->port;
        for (uint32_t i = port->spec.input_count; i < ls_field_count(port); i++)
            for (uint32_t j = theirs->spec.input_count; j < ls_field_count(theirs); j++)
                if (ls_find_overlap(&other->views->views[j], &binding->views->views[i]) != LS_APART)
                    return ls_explain(
                        message, port, NULL, LS_BAD_FIELD,
                        "Wait for that request or cancel it first, or use another array.",
                        "output '%s' overlaps the pending output '%s' of %s", port->fields[i].name,
                        theirs->fields[j].name, theirs->spec.programme);
    }
    return LS_OK;
}

static longship_status borrow(longship_binding *binding, bool submit, ls_carrier **carrier) {
    longship_ship *ship = binding->ship;
    ls_entrance *entrance = binding->entrance;
    char message[LS_MESSAGE_BYTES];
    pthread_mutex_lock(&ship->lock);
    ls_status status = check_claims(binding, submit, message);
    if (!status && (*carrier = SLIST_FIRST(&entrance->idle)))
        SLIST_REMOVE_HEAD(&entrance->idle, next);
    else if (!status)
        *carrier = new_carrier(entrance);
    if (!status && *carrier && submit) {
        binding->pending = *carrier;
        LIST_INSERT_HEAD(&ship->pending, binding, in_pending);
        ship->pending_count++;
    }
    pthread_mutex_unlock(&ship->lock);
    if (status) return ls_complain(ship, LONGSHIP_FIELD_ERROR, "%s", message);
    return *carrier ? LONGSHIP_OK : ls_give_up(ship, "memory ran out in an exchange", false);
}

static void give_back(longship_binding *binding, ls_carrier *carrier) {
    longship_ship *ship = binding->ship;
    pthread_mutex_lock(&ship->lock);
    if (binding->pending) {
        binding->pending = NULL;
        LIST_REMOVE(binding, in_pending);
        ship->pending_count--;
    }
    SLIST_INSERT_HEAD(&binding->entrance->idle, carrier, next);
    pthread_mutex_unlock(&ship->lock);
}

static longship_status reject(longship_binding *binding, const ls_request *request) {
    char note[LS_LETTER_BYTES];
    ls_capture(binding, request, note);
    return ls_complain(binding->ship, LONGSHIP_RESPONSE_REJECTED, "%s%s",
                       ls_request_message(request), note);
}

static longship_status see_through(longship_binding *binding, ls_request *request,
                                   ls_status status) {
    longship_ship *ship = binding->ship;
    for (; status == LS_WAITING; status = ls_request_resume(request))
        if (ls_check_run(ship, 0)) return ls_request_cancel(request), LONGSHIP_PEER_FAILURE;
    if (status == LS_OK) return ls_forget_complaint(ship), LONGSHIP_OK;
    if (status == LS_REJECTED) return reject(binding, request);
    if (status == LS_BAD_FIELD)
        return ls_complain(ship, LONGSHIP_FIELD_ERROR, "%s", ls_request_message(request));
    return ls_give_up(ship, ls_request_message(request), status == LS_HOST_LOST);
}

longship_status ls_connect(longship_ship *ship, ls_entrance *entrance) {
    longship_binding nothing = {.ship = ship, .entrance = entrance};
    ls_carrier *carrier;
    longship_status status = borrow(&nothing, false, &carrier);
    if (status) return status;
    status = see_through(&nothing, carrier->request, ls_request_connect(carrier->request));
    give_back(&nothing, carrier);
    return status;
}

static longship_status refuse_null(void) {
    return ls_say(LONGSHIP_FIELD_ERROR, "the binding is NULL. Check what longship_bind returned.");
}

static longship_status start(longship_binding *binding, const longship_active *active, double time,
                             int64_t time_index, bool submit) {
    static const int64_t STRIDES[] = {[LS_MASK] = 1, [LS_INDEX32] = 4, [LS_INDEX64] = 8};
    if (!binding) return refuse_null();
    longship_ship *ship = binding->ship;
    if (ship->over) return ls_check_run(ship, 0);
    if (active && ((unsigned)active->kind > LONGSHIP_INDEX64 || active->length < 0 ||
                   (active->length && !active->data)))
        return ls_complain(ship, LONGSHIP_FIELD_ERROR,
                           "%s: active has no valid kind, length or data on rank %d. Pass NULL for "
                           "all cells. No field was changed.",
                           binding->entrance->port->spec.programme, ship->rank);
    ls_active cells = {0};
    if (active)
        cells = (ls_active){active->data, (ls_active_kind)active->kind, active->length,
                            STRIDES[active->kind]};
    ls_carrier *carrier;
    longship_status status = borrow(binding, submit, &carrier);
    if (status) return status;
    status =
        see_through(binding, carrier->request,
                    (submit ? ls_submit : ls_exchange)(carrier->request, binding->views,
                                                       active ? &cells : NULL, time, time_index));
    if (status || !submit) give_back(binding, carrier);
    return status;
}

longship_status longship_exchange(longship_binding *binding, const longship_active *active,
                                  double time, int64_t time_index) {
    return start(binding, active, time, time_index, false);
}

longship_status longship_submit(longship_binding *binding, const longship_active *active,
                                double time, int64_t time_index) {
    return start(binding, active, time, time_index, true);
}

longship_status longship_wait(longship_binding *binding) {
    if (!binding) return refuse_null();
    ls_carrier *carrier = binding->pending;
    if (!carrier)
        return ls_complain(binding->ship, LONGSHIP_FIELD_ERROR,
                           "%s: this binding has no pending request on rank %d. Submit one first.",
                           binding->entrance->port->spec.programme, binding->ship->rank);
    longship_status status = see_through(binding, carrier->request, ls_wait(carrier->request));
    give_back(binding, carrier);
    return status;
}

void longship_cancel(longship_binding *binding) {
    if (!binding || !binding->pending) return;
    ls_request_cancel(binding->pending->request);
    give_back(binding, binding->pending);
}
