#include "client/rule.h"

#include <stdlib.h>

bool ls_rule_compile(ls_rule *rule, const ls_rule_spec *spec, const ls_field *fields) {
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

void ls_rule_free(ls_rule *rule) {
    for (uint32_t i = 0; i < rule->fill_count; i++) free(rule->fills[i].constant);
    free(rule->fills);
}
