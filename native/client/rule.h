/* A bypass rule or a fallback, compiled. */
#ifndef LS_RULE_H
#define LS_RULE_H

#include "client/field.h"

typedef struct {
    uint32_t output, input;
    double *constant; /* repeated for a block. NULL to copy `input` */
} ls_fill;

typedef struct {
    ls_fill *fills;
    uint32_t fill_count, input;
    double below, above;
    int64_t copied_width; /* of all the fills that copy an input */
} ls_rule;

bool ls_rule_compile(ls_rule *rule, const ls_rule_spec *spec, const ls_field *fields);
void ls_rule_free(ls_rule *rule);

#endif
