/* The checks on the solver's arrays that do not depend on their values. */
#include "fields/cell_axes.h"
#include "views/element.h"
#include "views/overlap.h"

#include <stdlib.h>
#include <string.h>

ls_binding *ls_binding_for(const ls_schema *schema) {
    size_t count = ls_field_count(schema);
    ls_binding *binding =
        malloc(sizeof *binding + count * (sizeof(ls_view) + sizeof(ls_bound_field)));
    if (binding)
        *binding = (ls_binding){schema, .fields = (ls_bound_field *)(binding->views + count)};
    return binding;
}

void ls_binding_destroy(ls_binding *binding) {
    if (binding) free(binding->block);
    free(binding);
}

static ls_status check_array(const ls_schema *schema, uint32_t i, const ls_array *array,
                             char *message) {
    const char *fault = ls_array_fault(array);
    if (fault)
        return ls_explain(message, schema, NULL, LS_BAD_FIELD,
                          "Check that it is allocated, and how it was described.", "%s '%s' %s",
                          ls_role(schema, i), schema->names[i], fault);
    if (i >= schema->input_count && !ls_is_native_float(array->dtype))
        return ls_explain(message, schema, NULL, LS_BAD_FIELD,
                          "An output must be float32 or float64, in native byte order.",
                          "output '%s' has dtype %s%s", schema->names[i],
                          ls_dtype_name(array->dtype),
                          array->dtype & LS_SWAPPED ? " in the other byte order" : "");
    return LS_OK;
}

static void view_field(ls_view *view, const ls_array *array, const ls_field *field, int64_t cells) {
    ls_view_array(view, array);
    if (view->width != field->width) { /* one number for all components, or an empty vector */
        view->values.shape[0] = view->width = field->width;
        view->values.strides[0] = 0;
    }
    if (field->spec.is_uniform)
        view->cells.shape[0] = view->cell_count = cells, view->cells.strides[0] = 0;
}

void ls_find_groups(ls_binding *binding) {
    const ls_schema *schema = binding->schema;
    for (uint32_t i = 0; i < ls_field_count(schema); i++) {
        const ls_field *group = schema->fields[i].group;
        bool alike = group;
        for (uint32_t j = 1; alike && j < group->member_count; j++)
            alike = ls_views_are_alike(&binding->views[i], &binding->views[i + j]);
        binding->fields[i].starts_group = alike;
    }
}

void ls_bind_part(ls_binding *part, const ls_binding *whole) {
    const ls_schema *schema = part->schema;
    part->cells = whole->cells, part->grid = whole->grid;
    for (uint32_t i = 0; i < ls_field_count(schema); i++) {
        int64_t same = schema == whole->schema ? i
                                               : ls_find_field(whole->schema, schema->names[i],
                                                               i >= schema->input_count);
        part->views[i] = whole->views[same], part->fields[i].array = whole->fields[same].array;
    }
    ls_find_groups(part);
}

static void make_views(ls_binding *binding, int64_t halo) {
    const ls_schema *schema = binding->schema;
    for (uint32_t i = 0; i < ls_field_count(schema); i++) {
        ls_bound_field *bound = &binding->fields[i];
        if (bound->array.mask) {
            ls_array mask = bound->array;
            mask.data = bound->array.mask->data, mask.dtype = LS_BOOL8;
            for (int axis = 0; axis < mask.rank; axis++)
                mask.strides[axis] = bound->array.mask->strides[axis];
            ls_leave_out_halo(&mask, halo);
            view_field(&bound->mask, &mask, &schema->fields[i], binding->cells);
        }
        ls_leave_out_halo(&bound->array, halo);
        view_field(&binding->views[i], &bound->array, &schema->fields[i], binding->cells);
        if (bound->array.mask) binding->views[i].mask = &bound->mask, bound->array.mask = NULL;
    }
    ls_find_groups(binding);
}

/* Moves the whole arrays to `block`, and counts the inner cells, which are still to be viewed. */
static ls_status bind_block(ls_binding *binding, char *message) {
    const ls_schema *schema = binding->schema;
    const ls_array *grid = binding->grid;
    if (!binding->block && !(binding->block = ls_binding_for(schema)))
        return ls_explain(message, schema, NULL, LS_NO_RESOURCES, "", "memory ran out");
    ls_binding *block = binding->block;
    for (uint32_t i = 0; i < ls_field_count(schema); i++) {
        block->fields[i].array = binding->fields[i].array;
        if (grid == &binding->fields[i].array) block->grid = &block->fields[i].array;
    }
    block->cells = binding->cells;
    make_views(block, 0);
    if (!block->cells) return LS_OK;
    binding->cells = 1;
    for (int i = 0; i < grid->cell_rank; i++) {
        int64_t side = grid->shape[grid->cell_axes[grid->is_fortran ? grid->cell_rank - 1 - i : i]];
        binding->lengths[i] = (uint64_t)side;
        binding->cells *= side - 2 * (int64_t)schema->signature->halo;
    }
    binding->lengths[LS_REVERSED] = grid->is_fortran != 0;
    return LS_OK;
}

static ls_status check_aliases(const ls_binding *binding, char *message) {
    const ls_schema *schema = binding->schema;
    const ls_view *views = binding->views;
    for (uint32_t i = schema->input_count; i < ls_field_count(schema); i++)
        for (uint32_t other = i + 1; other-- > schema->input_count;) {
            int64_t cell = other == i ? ls_find_self_overlap(&views[i])
                                      : ls_find_overlap(&views[other], &views[i]);
            if (cell == LS_APART) continue;
            if (cell == LS_OVERLAP_UNKNOWN)
                return ls_explain(message, schema, NULL, LS_NO_RESOURCES, "",
                                  "memory ran out in the alias check");
            const char *advice = "Give each output value memory of its own.";
            char name[LS_TUPLE_BYTES];
            ls_cell_name(name, &binding->fields[i].array, cell);
            const char *unit = schema->fields[i].own_length ? "entry" : "cell";
            if (other == i)
                return ls_explain(message, schema, NULL, LS_BAD_FIELD, advice,
                                  "output '%s' overlaps itself at %s %s", schema->names[i], unit,
                                  name);
            return ls_explain(message, schema, NULL, LS_BAD_FIELD, advice,
                              "output '%s' overlaps output '%s' at %s %s", schema->names[i],
                              schema->names[other], unit, name);
        }
    return LS_OK;
}

static ls_status check_constants(const ls_binding *binding, const ls_rule *rule, char *message) {
    const ls_schema *schema = binding->schema;
    for (const ls_fill *fill = rule->fills; fill < rule->fills + rule->fill_count; fill++) {
        const ls_view *view = &binding->views[fill->output];
        int64_t at =
            fill->constant ? ls_find_not_finite(fill->constant, view->width, view->dtype) : -1;
        if (at >= 0)
            return ls_explain(message, schema, NULL, LS_BAD_FIELD,
                              "Use a float64 array, or a smaller fill.",
                              "output '%s' is float32, and cannot hold its fill of %.9g,",
                              schema->names[fill->output], fill->constant[at]);
    }
    return LS_OK;
}

ls_status ls_bind(ls_binding *binding, const ls_array *arrays, char *message) {
    const ls_schema *schema = binding->schema;
    ls_status status = LS_OK;
    for (uint32_t i = 0; status == LS_OK && i < ls_field_count(schema); i++) {
        ls_array *array = &binding->fields[i].array;
        *array = arrays[i];
        if (!array->is_fortran) memset(array->lower_bounds, 0, sizeof array->lower_bounds);
        status = check_array(schema, i, &arrays[i], message);
    }
    if (status == LS_OK) status = ls_find_cell_axes(binding, message);
    if (status == LS_OK && schema->signature->grid_axes) status = bind_block(binding, message);
    if (status != LS_OK) return status;
    make_views(binding, binding->block ? schema->signature->halo : 0);
    status = check_aliases(binding, message);
    if (status == LS_OK) status = check_constants(binding, &schema->fallback, message);
    for (uint32_t i = 0; status == LS_OK && i < schema->rule_count; i++)
        status = check_constants(binding, &schema->rules[i], message);
    return status;
}
