#include "fields/schema.h"
#include "fields/jacobian.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST_GROUP = 144 };

static bool compile_rule(ls_rule *rule, const ls_rule_spec *spec, const ls_field *fields) {
    *rule = (ls_rule){.input = spec->input, .below = spec->below, .above = spec->above};
    if (!(rule->fills = calloc(spec->fill_count + 1, sizeof *rule->fills))) return false;
    for (uint32_t i = 0; i < spec->fill_count; i++) {
        const ls_fill_spec *given = &spec->fills[i];
        const ls_field *output = &fields[given->output];
        ls_fill *fill = &rule->fills[rule->fill_count++];
        *fill = (ls_fill){given->output, given->input, NULL};
        if (!given->constant) {
            rule->copied_width += output->width;
            continue;
        }
        int64_t count = output->block_rows * output->width;
        if (!(fill->constant = malloc((size_t)count * sizeof(double)))) return false;
        for (int64_t j = 0; j < count; j++) fill->constant[j] = given->constant[j % output->width];
    }
    return true;
}

static void free_rule(ls_rule *rule) {
    for (uint32_t i = 0; i < rule->fill_count; i++) free(rule->fills[i].constant);
    free(rule->fills);
}

static void make_room_for(ls_schema *schema, const ls_field *field) {
    if (field->block_rows * field->width > schema->block_values)
        schema->block_values = field->block_rows * field->width;
}

static bool can_follow(const ls_field_spec *before, const ls_field_spec *field) {
    return field->tensor == before->tensor &&
           field->first_column == before->first_column + before->width && !before->is_uniform &&
           !before->source_count && !field->source_count && !field->is_uniform &&
           field->has_bounds == before->has_bounds && field->has_valid == before->has_valid &&
           field->step_count == before->step_count &&
           !memcmp(field->steps, before->steps, field->step_count * sizeof *field->steps);
}

static bool compile_groups(ls_schema *schema, const ls_field_spec *fields) {
    for (uint32_t first = 0, end; first < ls_field_count(schema); first = end) {
        int64_t width = fields[first].width;
        for (end = first + 1; end < ls_field_count(schema) &&
                              can_follow(&fields[end - 1], &fields[end]) &&
                              (width += fields[end].width) <= WIDEST_GROUP;)
            end++;
        if (end - first == 1) continue;
        ls_field *group = schema->fields[first].group = calloc(1, sizeof *group);
        if (!group ||
            !ls_field_compile(group, fields + first, end - first, first >= schema->input_count))
            return false;
        group->own_length = schema->fields[first].own_length;
        make_room_for(schema, group);
    }
    return true;
}

bool ls_schema_compile(ls_schema *schema, const ls_field_spec *fields, const ls_rule_spec *rules,
                       const ls_rule_spec *fallback) {
    schema->block_values = LS_CELLS_AT_ONCE;
    schema->declines = schema->exact;
    bool ok = (schema->fields = calloc(ls_field_count(schema), sizeof *schema->fields)) &&
              (schema->names = calloc(ls_field_count(schema), sizeof *schema->names)) &&
              (schema->rules = calloc(schema->rule_count + 1, sizeof *schema->rules));
    for (uint32_t i = 0; ok && i < ls_field_count(schema); i++) {
        ls_field *field = &schema->fields[i];
        ok = ls_field_compile(field, &fields[i], 1, i >= schema->input_count);
        schema->names[i] = field->spec.name;
        schema->declines |= fields[i].has_valid;
        schema->declines_inputs |= fields[i].has_valid && i < schema->input_count;
        uint32_t length = schema->signature->tensors[fields[i].tensor].length;
        if (length >= LS_OWN_LENGTH) field->own_length = length - LS_OWN_LENGTH + 1;
        if (field->own_length > schema->length_count) schema->length_count = field->own_length;
        make_room_for(schema, field);
    }
    schema->sends_all_cells = schema->signature->grid_axes || schema->length_count;
    ok = ok && compile_groups(schema, fields);
    for (uint32_t i = 0; ok && i < schema->rule_count; i++)
        ok = compile_rule(&schema->rules[i], &rules[i], schema->fields);
    for (uint32_t i = 0; ok && i < fallback->fill_count; i++)
        schema->fields[fallback->fills[i].output].falls_back = true;
    ok = ok && compile_rule(&schema->fallback, fallback, schema->fields);
    if (ok) ls_compile_jacobians(schema);
    return ok;
}

void ls_schema_free(ls_schema *schema) {
    for (uint32_t i = 0; schema->fields && i < ls_field_count(schema); i++)
        ls_field_free(&schema->fields[i]);
    for (uint32_t i = 0; schema->rules && i < schema->rule_count; i++) free_rule(&schema->rules[i]);
    free_rule(&schema->fallback);
    free(schema->rules);
    free(schema->names);
    free(schema->fields);
}

int64_t ls_find_field(const ls_schema *schema, const char *name, bool is_output) {
    uint32_t end = is_output ? ls_field_count(schema) : schema->input_count;
    for (uint32_t i = is_output ? schema->input_count : 0; i < end; i++)
        if (!strcmp(schema->names[i], name)) return i;
    return -1;
}

ls_status ls_explain(char *message, const ls_schema *schema, const ls_identity *when,
                     ls_status status, const char *advice, const char *what, ...) {
    char problem[LS_MESSAGE_BYTES / 2], moment[80] = "";
    va_list arguments;
    va_start(arguments, what);
    vsnprintf(problem, sizeof problem, what, arguments);
    va_end(arguments);
    if (when)
        snprintf(moment, sizeof moment, " (exchange %" PRIu64 ", t=%.9g)", when->exchange,
                 when->time);
    snprintf(message, LS_MESSAGE_BYTES,
             "%s: %s on rank %" PRId64 "%s. %.600s%sNo field was changed.", schema->programme,
             problem, schema->rank, moment, advice, *advice ? " " : "");
    return status;
}
