/* Which axes of the solver's arrays count cells, and how messages name a cell. */
#pragma once

#include "fields/schema.h"

enum { LS_TUPLE_BYTES = 24 * LS_MAX_AXES };

/* Checks each of the binding's arrays against its field, and fills in its cell axes. With a
 * halo, `cells` are then those of the whole block. */
ls_status ls_find_cell_axes(ls_binding *binding, char *message);
/* Narrows each cell axis, but for one of length 1. Messages still name cells as the solver does. */
void ls_leave_out_halo(ls_array *array, int64_t halo);
/* Views an array that has one element for each of the binding's cells, such as a mask. It may
 * have the binding's halo too. */
ls_status ls_view_per_cell(ls_view *view, const ls_array *array, const char *label,
                           const ls_binding *binding, char *message);
/* What is wrong with an array whatever it is for, or NULL. */
const char *ls_array_fault(const ls_array *array);

/* These write `text` and return it: "7", or "(3, 7)", as the array's own language counts. */
const char *ls_cell_name(char text[LS_TUPLE_BYTES], const ls_array *array, int64_t cell);
const char *ls_component_name(char text[LS_TUPLE_BYTES], const ls_array *array, int64_t component);
const char *ls_tuple(char text[LS_TUPLE_BYTES], const int64_t *numbers, int count);
