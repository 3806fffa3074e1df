/* The checks on the solver's views that do not depend on their values. */
#include "client/overlap.h"
#include "client/port.h"

#include <inttypes.h>
#include <stdlib.h>

ls_binding *ls_binding_create(const ls_port *port) {
    ls_binding *binding = calloc(1, sizeof *binding + ls_field_count(port) * sizeof(ls_view));
    if (binding) binding->port = port;
    return binding;
}

void ls_binding_destroy(ls_binding *binding) {
    free(binding);
}

static ls_status check_shapes(const ls_port *port, const ls_view *views, char *message) {
    for (uint32_t i = 0; i < ls_field_count(port); i++) {
        const ls_field *field = &port->fields[i];
        if (ls_width(&views[i]) != field->width)
            return ls_explain(message, port, NULL, LS_BAD_FIELD,
                              "Pass one row a cell, or correct the programme's width.",
                              "%s '%s' has width %" PRId64 ", not %" PRIu32 ",", ls_role(port, i),
                              field->name, ls_width(&views[i]), field->width);
        if (views[i].shape[0] != views[0].shape[0])
            return ls_explain(
                message, port, NULL, LS_BAD_FIELD, "Every field needs one row a cell.",
                "%s '%s' has %" PRId64 " rows but input '%s' has %" PRId64, ls_role(port, i),
                field->name, views[i].shape[0], port->fields[0].name, views[0].shape[0]);
    }
    return LS_OK;
}

static ls_status check_aliases(const ls_port *port, const ls_view *views, char *message) {
    for (uint32_t i = port->spec.input_count; i < ls_field_count(port); i++)
        for (uint32_t other = i + 1; other-- > port->spec.input_count;) {
            int64_t cell = other == i ? ls_find_self_overlap(&views[i])
                                      : ls_find_overlap(&views[other], &views[i]);
            if (cell == LS_APART) continue;
            if (cell == LS_OVERLAP_UNKNOWN)
                return ls_explain(message, port, NULL, LS_NO_RESOURCES, "",
                                  "memory ran out in the alias check");
            const char *advice = "Give each output value memory of its own.";
            if (other == i)
                return ls_explain(message, port, NULL, LS_BAD_FIELD, advice,
                                  "output '%s' overlaps itself at cell %" PRId64,
                                  port->fields[i].name, cell);
            return ls_explain(message, port, NULL, LS_BAD_FIELD, advice,
                              "output '%s' overlaps output '%s' at cell %" PRId64,
                              port->fields[i].name, port->fields[other].name, cell);
        }
    return LS_OK;
}

static ls_status check_constants(const ls_port *port, const ls_rule *rule, const ls_view *views,
                                 char *message) {
    for (const ls_fill *fill = rule->fills; fill < rule->fills + rule->fill_count; fill++) {
        const ls_field *field = &port->fields[fill->output];
        if (!fill->constant) continue;
        int64_t at = ls_find_not_finite(fill->constant, field->width, views[fill->output].dtype);
        if (at >= 0)
            return ls_explain(message, port, NULL, LS_BAD_FIELD,
                              "Use a float64 array, or a smaller fill.",
                              "output '%s' is float32, and cannot hold its fill of %.9g,",
                              field->name, fill->constant[at]);
    }
    return LS_OK;
}

ls_status ls_bind(ls_binding *binding, const ls_view *views, char *message) {
    const ls_port *port = binding->port;
    ls_status status = check_shapes(port, views, message);
    if (status == LS_OK) status = check_aliases(port, views, message);
    if (status == LS_OK) status = check_constants(port, &port->fallback, views, message);
    for (uint32_t i = 0; status == LS_OK && i < port->spec.rule_count; i++)
        status = check_constants(port, &port->rules[i], views, message);
    if (status != LS_OK) return status;
    binding->cells = views[0].shape[0];
    for (uint32_t i = 0; i < ls_field_count(port); i++) binding->views[i] = ls_simplify(views[i]);
    return LS_OK;
}
