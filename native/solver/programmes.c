/* A rank's ports, from the descriptions that _native/manifest.py has laid end to end. */
#include "solver/ship.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

static void *take(char **next, size_t bytes) {
    void *taken = *next;
    *next += bytes;
    return taken;
}

static void take_fills(char **next, ls_rule_spec *rule, const ls_field_spec *fields) {
    ls_fill_spec *fills = take(next, rule->fill_count * sizeof *fills);
    rule->fills = fills;
    for (ls_fill_spec *fill = fills; fill < fills + rule->fill_count; fill++)
        if (fill->constant)
            fill->constant = take(next, fields[fill->output].width * sizeof(double));
}

static ls_port_spec *take_spec(char **next) {
    ls_port_spec *spec = take(next, sizeof *spec);
    uint32_t field_count = spec->input_count + spec->output_count;
    ls_field_spec *fields = take(next, field_count * sizeof *fields);
    for (uint32_t i = 0; i < field_count; i++) {
        fields[i].parameters =
            take(next, ls_parameter_count(&fields[i]) * fields[i].width * sizeof(double));
        fields[i].sources = take(next, fields[i].source_count * sizeof *fields[i].sources);
    }
    ls_rule_spec *rules = take(next, spec->rule_count * sizeof *rules);
    for (uint32_t i = 0; i < spec->rule_count; i++) take_fills(next, &rules[i], fields);
    take_fills(next, &spec->fallback, fields);
    spec->fields = fields, spec->rules = rules;
    if (spec->exact) spec->exact = take_spec(next);
    return spec;
}

static bool open_port(ls_programme_port *entry, ls_claims *claims, const ls_port_spec *spec) {
    ls_port *port = entry->port = ls_port_create(spec);
    if (!port || !(entry->fields = calloc(ls_field_count(&port->schema), sizeof *entry->fields)))
        return false;
    ls_port_share_claims(port, claims);
    for (uint32_t i = 0; i < ls_field_count(&port->schema); i++)
        entry->fields[i] =
            (longship_declaration){port->schema.fields[i].spec.name,
                                   (int32_t)port->schema.fields[i].width, i >= spec->input_count};
    return true;
}

static ls_port_spec *take_own_spec(char **next, const longship_ship *ship, uint64_t slot) {
    ls_port_spec *spec = take_spec(next);
    spec->rank = ship->rank, spec->slot = slot, spec->heartbeat = &ship->shared->heartbeat;
    return spec;
}

bool ls_open_ports(longship_ship *ship, int manifest, uint64_t slot) {
    struct stat file;
    if (fstat(manifest, &file)) return false;
    size_t bytes = (size_t)file.st_size;
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, manifest, 0),
         *next = start;
    if (start == MAP_FAILED) return false;
    uint64_t count = *(uint64_t *)take(&next, sizeof count);
    bool ok = (ship->programmes = calloc(count, sizeof *ship->programmes)) &&
              (ship->claims = ls_claims_create());
    while (ok && ship->programme_count < count) {
        ls_programme_port *entry = &ship->programmes[ship->programme_count++];
        ok = open_port(entry, ship->claims, take_own_spec(&next, ship, slot));
        if (ok && entry->port->spec.sample_rows)
            ok = (entry->samples = calloc(1, sizeof *entry)) &&
                 (entry->samples->port = ls_port_create(take_own_spec(&next, ship, slot)));
    }
    munmap(start, bytes);
    return ok;
}

const char *longship_programme_name(const longship_ship *ship, int index) {
    if (!ship || index < 0 || (uint32_t)index >= ship->programme_count) return NULL;
    return ship->programmes[index].port->spec.programme;
}

ls_programme_port *ls_find_programme(const longship_ship *ship, const char *programme) {
    if (!ship || !programme) {
        ls_error(LONGSHIP_FIELD_ERROR, "the %s is NULL. Check what longship_attach returned.",
                 ship ? "programme's name" : "ship");
        return NULL;
    }
    for (uint32_t i = 0; i < ship->programme_count; i++)
        if (!strcmp(ship->programmes[i].port->spec.programme, programme))
            return &ship->programmes[i];
    char names[LS_MESSAGE_BYTES] = "";
    for (size_t i = 0, used = 0; i < ship->programme_count && used < sizeof names; i++)
        used += (size_t)snprintf(names + used, sizeof names - used, "%s'%s'", i ? ", " : "",
                                 ship->programmes[i].port->spec.programme);
    ls_survivable_error((longship_ship *)ship, LONGSHIP_FIELD_ERROR,
                        "no programme is named '%.200s' on rank %d. This run has %s.", programme,
                        ship->rank, names);
    return NULL;
}

longship_status longship_describe(const longship_ship *ship, const char *programme,
                                  const longship_declaration **fields, int *count) {
    const ls_programme_port *entry = ls_find_programme(ship, programme);
    *fields = entry ? entry->fields : NULL;
    *count = entry ? (int)ls_field_count(&entry->port->schema) : 0;
    return entry ? LONGSHIP_OK : LONGSHIP_FIELD_ERROR;
}

int longship_keeps_samples(const longship_ship *ship, const char *programme) {
    const ls_programme_port *entry = ls_find_programme(ship, programme);
    return entry && entry->samples;
}

int longship_halo(const longship_ship *ship, const char *programme) {
    const ls_programme_port *entry = ls_find_programme(ship, programme);
    const ls_signature *signature = entry ? &entry->port->spec.signature : NULL;
    return signature && signature->grid_axes ? (int)signature->halo : -1;
}

const char *longship_length_name(const longship_ship *ship, const char *programme,
                                 const char *field) {
    const ls_programme_port *entry = ls_find_programme(ship, programme);
    for (uint32_t i = 0; entry && field && i < ls_field_count(&entry->port->schema); i++) {
        const ls_field_spec *spec = &entry->port->schema.fields[i].spec;
        if (!strcmp(spec->name, field) && *spec->length) return spec->length;
    }
    return NULL;
}

int longship_is_uniform(const longship_ship *ship, const char *programme, const char *field) {
    const ls_programme_port *entry = ls_find_programme(ship, programme);
    for (uint32_t i = 0; entry && field && i < entry->port->schema.input_count; i++)
        if (!strcmp(entry->fields[i].name, field))
            return entry->port->schema.fields[i].spec.is_uniform != 0;
    return 0;
}
