/* Part of the kernel template: the product with a constant matrix. The includer defines MAX_GROUP,
 * the number of outputs whose sums fit in registers beside one slot and one weight. */
#pragma once

#include "kernels/activations.h"

/* One instance in one strip. */
typedef struct {
    const char *strip;
    const uint32_t *operands;
    vector *target;
} product_use;

/* The weights of one group of outputs, and what becomes of the sums. */
typedef struct {
    const real *weights, *bias;
    size_t depth;
    ls_step_kind activation;
    real alpha;
} group_weights;

/* The sums held in registers: `group` outputs of `uses` uses of `vectors` vectors. Every caller
 * passes constants. A lone vector is stored twice, since later steps work on whole slots. */
INLINE void multiply_group(group_weights w, const product_use *use, size_t group, size_t uses,
                           size_t vectors) {
#define SUMS EACH(n, group *across)
#define OUTPUT (n / across)
#define USE use[n % across / vectors]
#define RESULT(v) USE.target[OUTPUT * LS_STRIP_VECTORS + v]
#define STORE(value)                                                                               \
    SUMS {                                                                                         \
        vector result = value;                                                                     \
        EACH(copy, LS_STRIP_VECTORS / vectors) RESULT(n % vectors + copy) = result;                \
    }
    const size_t across = uses * vectors;
    vector sums[MAX_GROUP * LS_STRIP_VECTORS];
    if (w.bias) {
        SUMS sums[n] = splat(w.bias[OUTPUT]);
    } else {
        SUMS sums[n] = RESULT(n % vectors);
    }

    size_t k = 0;
    do {
        if (group > 1) __builtin_prefetch((const void *)((uintptr_t)w.weights + LS_PREFETCH_BYTES));
        SUMS sums[n] =
            multiply_add(((const loose_vector *)(USE.strip + USE.operands[k]))[n % vectors],
                         splat(w.weights[OUTPUT]), sums[n]);
        w.weights += group;
    } while (++k != w.depth);

    if (w.activation == LS_STEP_RELU) {
        STORE(relu(sums[n]))
    } else if (w.activation == LS_STEP_LEAKY_RELU) {
        STORE(leaky_relu(sums[n], splat(w.alpha)))
    } else {
        STORE(sums[n])
    }
#undef SUMS
#undef OUTPUT
#undef USE
#undef RESULT
#undef STORE
}

/* A use's inputs stay in L1 while the weights stream past. */
INLINE void multiply_panel(const ls_step *step, const ls_panel *panel, const product_use *given,
                           size_t group, size_t uses, size_t vectors) {
    group_weights w = {panel->weights, panel->bias, panel->depth,
                       panel->last ? step->activation : LS_STEP_NONE, step->alpha};
    product_use use[2];
    EACH(u, uses)
    use[u] = (product_use){given[u].strip, given[u].operands + panel->input,
                           given[u].target + (size_t)panel->output * LS_STRIP_VECTORS};
    for (size_t left = panel->width; left > 0; left -= group) {
        multiply_group(w, use, group, uses, vectors);
        w.weights += group * w.depth;
        if (w.bias) w.bias += group;
        EACH(u, uses) use[u].target += group * LS_STRIP_VECTORS;
    }
}

/* A small group has too few sums to hide their latency, unless it takes two uses at once. */
INLINE void multiply_uses(const ls_step *step, const ls_panel *panel, const product_use *use,
                          size_t count, size_t vectors) {
#define CASE(group)                                                                                \
    case group:                                                                                    \
        if (group > MAX_GROUP) break;                                                              \
        if (vectors > 1 && group <= 3 && 2 * group <= MAX_GROUP)                                   \
            for (; count >= 2; count -= 2, use += 2)                                               \
                multiply_panel(step, panel, use, group, 2, vectors);                               \
        for (; count > 0; count--, use++) multiply_panel(step, panel, use, group, 1, vectors);     \
        break;
    _Static_assert(MAX_GROUP <= 12, "every size of group needs a case");
    switch (panel->group) {
        // clang-format off
        CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6)
        CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12)
        // clang-format on
    }
#undef CASE
}

OUTLINE void multiply_half_strips(const ls_step *step, const ls_panel *panel,
                                  const product_use *use, size_t count) {
    multiply_uses(step, panel, use, count, 1);
}

OUTLINE void multiply_strips(const ls_step *step, const ls_panel *panel, const product_use *use,
                             size_t count) {
    multiply_uses(step, panel, use, count, LS_STRIP_VECTORS);
}

/* With `half`, only the first vector of each slot holds rows of its own. A convolution has
 * `planes`.
 */
OUTLINE void run_product(const ls_step *step, const ls_matrix *matrix, block rows, int half,
                         const ls_planes *planes) {
    enum { MAX_USES = 32 };
    product_use uses[MAX_USES];
    size_t most = matrix->uses_per_panel < MAX_USES ? matrix->uses_per_panel : MAX_USES;
    instance_cursor next = first_instance(step, rows);
    for (size_t left = step->count * rows.strips, count; left > 0; left -= count) {
        count = left < most ? left : most;
        for (size_t u = 0; u < count; u++, advance(&next, step, rows)) {
            uses[u] = (product_use){next.strip, next.operands, next.target};
            if (!planes) continue;
            uses[u].strip = planes->base + (uint32_t)(next.strip - rows.first) /
                                               (uint32_t)rows.strip_bytes * SLOT_BYTES;
            uses[u].operands = planes->sources + (next.operands - step->operands);
        }
        for (const ls_panel *p = matrix->panels; p < matrix->panels + matrix->panel_count; p++)
            (half ? multiply_half_strips : multiply_strips)(step, p, uses, count);
    }
}
