/* What the passes do about a value that is not finite, or is out of bounds. */
#include "fields/transfer.h"
#include "fields/cell_axes.h"
#include "fields/sweep.h"
#include "views/element.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Only NumPy has masked arrays. */
static void advise_on_mask(char *advice, const ls_array *array, const char *name) {
    int64_t axes[LS_MAX_AXES];
    int count = array->rank - array->cell_rank;
    for (int i = 0; i < count; i++) axes[i] = array->cell_rank + i;
    char tuple[LS_TUPLE_BYTES];
    advice += sprintf(
        advice, "To leave masked cells out, pass active=~np.ma.getmaskarray(fields['%s'])", name);
    count ? sprintf(advice, ".any(axis=%s).", ls_tuple(tuple, axes, count)) : sprintf(advice, ".");
}

ls_status ls_explain_value(const ls_transfer *transfer, ls_status status, uint32_t index,
                           int64_t cell, int64_t component, double value, const char *advice) {
    const ls_binding *binding = transfer->binding;
    const ls_field_spec *field = &binding->schema->fields[index].spec;
    const ls_array *array = &binding->fields[index].array;
    char which[LS_TUPLE_BYTES + 16] = "", where[LS_TUPLE_BYTES + LS_NAME_BYTES + 32] = "",
                                name[LS_TUPLE_BYTES];
    char number[32] = "nan", on_mask[2 * LS_TUPLE_BYTES];
    if (value == value) snprintf(number, sizeof number, "%.9g", value); /* NaN may print a sign */
    if (field->width > 1 && (field->rank || array->is_fortran))
        sprintf(which, " component %s", ls_component_name(name, array, component));
    else if (field->width > 1)
        sprintf(which, " component %" PRId64, component);
    if (*field->length)
        sprintf(where, " at entry %s of '%s'", ls_cell_name(name, array, cell), field->length);
    else if (!field->is_uniform)
        sprintf(where, " at cell %s", ls_cell_name(name, array, cell));
    if (!advice && binding->schema->sends_all_cells)
        advice =
            *field->length
                ? "The model reads every entry, so each must be finite."
                : "The model reads every cell, even a ghost cell or one that is not active, so "
                  "give each a finite value.";
    const ls_view *mask = binding->views[index].mask;
    if (index < binding->schema->input_count && mask && *ls_element(mask, cell, component)) {
        strcpy(number, "masked");
        if (!advice && !field->is_uniform)
            advise_on_mask(on_mask, array, field->name), advice = on_mask;
    }
    const ls_identity *when = transfer->identity.exchange ? &transfer->identity : NULL;
    return ls_explain(transfer->message, binding->schema, when, status,
                      advice ? advice : "Active inputs must be finite.", "%s '%s'%s is %s%s",
                      ls_role(binding->schema, index), field->name, which, number, where);
}

ls_status ls_refuse_value(ls_transfer *transfer, const piece *part, int64_t at, double value,
                          const char *advice) {
    if (part->field->member_count > 1) return TRY_EACH_FIELD;
    bool is_input = part->index < transfer->binding->schema->input_count;
    int64_t row = at / part->field->width;
    transfer->bad_row = part->rows.first + row;
    return ls_explain_value(transfer, is_input ? LS_BAD_FIELD : LS_REJECTED, part->index,
                            ls_cell(part->cells, row), at % part->field->width, value, advice);
}

static void mark_for_fallback(ls_transfer *transfer, const piece *part, const double *values) {
    const ls_field *field = part->field;
    for (int64_t row = 0; row < part->rows.count; row++)
        for (int64_t column = 0; column < field->width; column++) {
            if (!ls_is_out_of_bounds(field, *values++, column, part->views->dtype) ||
                ls_is_declined(transfer, part->rows.first + row))
                continue;
            uint8_t *uses_fallback = &transfer->uses_fallback[part->rows.first + row];
            transfer->fallback_count += !*uses_fallback;
            *uses_fallback = 1;
        }
}

void ls_advise_on_bounds(char advice[LS_ADVICE_BYTES], const ls_field *field, int64_t column,
                         double value) {
    double low = field->low[column], high = field->high[column];
    snprintf(advice, LS_ADVICE_BYTES, "That is outside its bounds [%.9g, %.9g], by %.3g.", low,
             high, value < low ? low - value : value - high);
}

ls_status ls_check_bounds(ls_transfer *transfer, const piece *part, const double *values) {
    const ls_field *field = part->field;
    int64_t at = ls_find_out_of_bounds(field, values, part->values, part->views->dtype);
    while (at >= 0 && ls_is_declined(transfer, part->rows.first + at / field->width)) {
        int64_t next = (at / field->width + 1) * field->width;
        at = ls_find_out_of_bounds(field, values + next, part->values - next, part->views->dtype);
        if (at >= 0) at += next;
    }
    if (at < 0) return LS_OK;
    if (field->falls_back) return mark_for_fallback(transfer, part, values), LS_OK;
    char advice[LS_ADVICE_BYTES];
    ls_advise_on_bounds(advice, field, at % field->width, values[at]);
    return ls_refuse_value(transfer, part, at, values[at], advice);
}
