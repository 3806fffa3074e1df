#include "client/port.h"
#include "common/traps.h"
#include "trust/declining.h"
#include "trust/random.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

void ls_samples_open(ls_samples *samples, const ls_schema *schema, uint64_t wanted, uint64_t seed) {
    *samples = (ls_samples){PTHREAD_MUTEX_INITIALIZER, .width = 1, .wanted = wanted,
                            .random = ls_seed(seed, (uint64_t)schema->rank), .threshold = 1};
    for (uint32_t i = 0; i < ls_field_count(schema); i++)
        if (!schema->fields[i].spec.source_count) samples->width += schema->fields[i].width;
}

/* Where each field's values are: in a view, in an exact answer, or nowhere. */
typedef struct {
    const ls_schema *schema;
    const ls_binding *binding;
    const ls_transfer *answers; /* or NULL, if the outputs are in the binding too */
    ls_rows cells;
    double *block;
    const ls_transfer *unchecked; /* of the binding, if no exchange has checked its values */
} source;

static void read_field(const source *from, uint32_t index, const int64_t *rows, int64_t count,
                       double *to, int64_t stride) {
    const ls_field *field = &from->schema->fields[index];
    bool is_output = index >= from->schema->input_count, is_answer = is_output && from->answers;
    const ls_binding *binding = is_answer ? from->answers->binding : from->binding;
    int64_t same = ls_find_field(binding->schema, field->spec.name, is_output);
    for (int64_t first = 0; first < count; first += field->block_rows) {
        int64_t cells[LS_CELLS_AT_ONCE];
        ls_rows some = ls_some_rows((ls_rows){NULL, 0, count}, first, field->block_rows);
        for (int64_t i = 0; i < some.count; i++) cells[i] = ls_cell(from->cells, rows[first + i]);
        if (same >= 0 && !is_answer)
            ls_gather(&binding->views[same], 1, (ls_rows){cells, 0, some.count}, from->block);
        for (int64_t i = 0; i < some.count; i++, to += stride) {
            const double *values = same < 0    ? NULL
                                   : is_answer ? ls_answer_of(from->answers, (uint32_t)same,
                                                              rows[first + i], from->block)
                                               : from->block + i * field->width;
            for (int64_t j = 0; j < field->width; j++) to[j] = values ? values[j] : DBL_MAX;
        }
    }
}

static void keep(ls_samples *samples, const source *from, const int64_t *rows, int64_t count) {
    if (samples->count + count > samples->capacity) {
        int64_t capacity = 2 * samples->count + count;
        double *more = realloc(samples->rows, (size_t)(capacity * samples->width) * sizeof *more);
        if (!more) return; /* an exchange that has succeeded must not fail for its samples */
        samples->rows = more, samples->capacity = capacity;
    }
    double *to = samples->rows + samples->count * samples->width;
    for (int64_t i = 0; i < count; i++)
        to[i * samples->width] = ls_uniform(&samples->random) * samples->threshold;
    to++;
    for (uint32_t i = 0; i < ls_field_count(from->schema); i++) {
        if (from->schema->fields[i].spec.source_count) continue;
        read_field(from, i, rows, count, to, samples->width);
        to += from->schema->fields[i].width;
    }
    samples->count += count;
}

static ls_status check_and_keep(ls_samples *samples, const source *from, const int64_t *rows,
                                int64_t count) {
    int64_t cells[LS_CELLS_AT_ONCE];
    for (int64_t i = 0; i < count; i++) cells[i] = ls_cell(from->cells, rows[i]);
    ls_status status = LS_OK;
    if (from->unchecked)
        status = ls_check_cells(from->unchecked, (ls_rows){cells, 0, count},
                                ls_field_count(from->binding->schema));
    if (status == LS_OK) keep(samples, from, rows, count);
    return status;
}

/* Only the cells that are drawn are read. After a failure, none has been offered. */
static ls_status offer(ls_samples *samples, const source *from) {
    uint64_t offered = (uint64_t)from->cells.count;
    if (!offered) return LS_OK;
    pthread_mutex_lock(&samples->lock);
    int64_t rows[LS_CELLS_AT_ONCE], count = 0, count_before = samples->count;
    double threshold_before = samples->threshold;
    /* Fewer than `wanted` of this rank's own keys lie below this less than once in 10^15 times. */
    double enough = (1.1 * (double)samples->wanted + 400) / (double)(samples->offered + offered);
    if (enough < samples->threshold) samples->threshold = enough;
    ls_chooser chooser = ls_choose(samples->threshold);
    ls_status status = LS_OK;
    while (!status && ls_next_chosen(&chooser, &samples->random) < from->cells.count) {
        rows[count++] = chooser.row;
        if (count == LS_CELLS_AT_ONCE)
            status = check_and_keep(samples, from, rows, count), count = 0;
    }
    if (count) status = check_and_keep(samples, from, rows, count);
    if (status == LS_OK)
        samples->offered += offered, samples->unsent += offered;
    else
        samples->count = count_before, samples->threshold = threshold_before;
    pthread_mutex_unlock(&samples->lock);
    return status;
}

void ls_offer_answers(ls_samples *samples, const ls_transfer *declined, const ls_transfer *exact) {
    const ls_binding *binding = declined->binding;
    offer(samples, &(source){binding->schema, binding, exact, exact->rows, declined->block, NULL});
}

static ls_status offer_bound(ls_port *port, ls_binding *binding, const ls_array *arrays,
                             const ls_array *active, double *block, char *message) {
    ls_selection selection = {0};
    ls_transfer transfer = {binding, .block = block, .message = message};
    ls_status status = ls_bind(binding, arrays, message);
    if (status == LS_OK) status = ls_select(&selection, binding, active, block, message);
    source from = {&port->schema, binding, NULL, selection.rows, block, &transfer};
    if (status == LS_OK) status = offer(&port->samples, &from);
    ls_selection_free(&selection);
    return status;
}

/* `given` becomes the port's schema without its rules, and without the outputs that are absent. */
static void leave_out_absent(ls_schema *given, ls_array *kept, const ls_schema *schema,
                             const ls_array *const *arrays) {
    given->output_count = given->rule_count = given->fallback.fill_count = 0;
    for (uint32_t i = 0, count = 0; i < ls_field_count(schema); i++) {
        if (!arrays[i] || schema->fields[i].spec.source_count) continue;
        /* One array cannot hold both a cell's input and its answer. */
        if (i >= schema->input_count && ls_find_field(schema, schema->names[i], false) >= 0)
            continue;
        given->output_count += i >= schema->input_count;
        given->fields[count] = schema->fields[i], given->fields[count].group = NULL;
        given->names[count] = schema->names[i], kept[count++] = *arrays[i];
    }
}

ls_status ls_port_offer(ls_port *port, const ls_array *const *arrays, const ls_array *active,
                        char *message) {
    const ls_schema *schema = &port->schema;
    if (!port->spec.sample_rows)
        return ls_explain(message, schema, NULL, LS_BAD_FIELD,
                          "Declare it with record=Record(rows).", "it keeps no samples");
    size_t count = ls_field_count(schema);
    ls_schema given = *schema;
    given.fields = malloc(count * sizeof *given.fields);
    given.names = malloc(count * sizeof *given.names);
    ls_array *kept = malloc(count * sizeof *kept);
    double *block = malloc((size_t)schema->block_values * sizeof *block);
    ls_binding *binding = NULL;
    if (given.fields && given.names && kept && block) {
        leave_out_absent(&given, kept, schema, arrays);
        binding = ls_binding_for(&given);
    }
    unsigned traps = ls_hold_traps();
    ls_status status =
        !binding ? ls_explain(message, schema, NULL, LS_NO_RESOURCES, "", "memory ran out")
        : !given.output_count
            ? ls_explain(message, schema, NULL, LS_BAD_FIELD,
                         "Pass the solver's answers under the names of the programme's outputs. "
                         "A name that is an input's too counts only as the input.",
                         "no output was given to record")
            : offer_bound(port, binding, kept, active, block, message);
    ls_restore_traps(traps);
    ls_binding_destroy(binding);
    free(block), free(kept), free(given.names), free(given.fields);
    return status;
}

int64_t ls_port_take_samples(ls_port *port, double *rows, int64_t most, double threshold) {
    ls_samples *samples = &port->samples;
    pthread_mutex_lock(&samples->lock);
    if (threshold < samples->threshold) samples->threshold = threshold;
    int64_t count = samples->count < most - 1 ? samples->count : most - 1;
    bool has_news = count || samples->unsent;
    size_t row_bytes = (size_t)samples->width * sizeof *rows;
    if (has_news) memset(rows, 0, row_bytes), rows[0] = -(double)samples->unsent;
    samples->unsent = 0, samples->count -= count;
    if (count)
        memcpy(rows + samples->width, samples->rows + samples->count * samples->width,
               (size_t)count * row_bytes);
    if (!samples->count && samples->capacity > most)
        free(samples->rows), samples->rows = NULL, samples->capacity = 0;
    pthread_mutex_unlock(&samples->lock);
    return has_news ? count + 1 : 0;
}
