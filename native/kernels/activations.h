/* Part of the kernel template: activations. docs/reference/kernels.md states their error bounds.
 *
 * All pass a NaN on. None takes the exponential of a positive number, so none overflows. */
#pragma once

#include "kernels/elementary.h"

/* Where the negative tails have underflowed. Clamping there avoids infinity times zero. */
enum { GELU_LIMIT = 40, SILU_LIMIT = 800 };

INLINE vector relu(vector x) {
    return at_least(x, splat(0));
}

INLINE vector leaky_relu(vector x, vector alpha) {
    return if_negative(x, alpha * x, x);
}

INLINE void decay_of_magnitude(const bundle x, bundle result) {
    bundle a;
    EACH(i, BUNDLE) a[i] = magnitude(x[i]);
    decay(a, NULL, result);
}

/* sigmoid(z), from anything with the sign of z, and e = exp(-|z|). */
INLINE vector logistic(vector sign, vector e) {
    return if_negative(sign, e, splat(1)) / (1 + e);
}

INLINE void apply_sigmoid(bundle x) {
    bundle e;
    decay_of_magnitude(x, e);
    EACH(i, BUNDLE) x[i] = logistic(x[i], e[i]);
}

INLINE void apply_silu(bundle x) {
    bundle e;
    decay_of_magnitude(x, e);
    EACH(i, BUNDLE) x[i] = at_least(x[i], splat(-SILU_LIMIT)) * logistic(x[i], e[i]);
}

INLINE void apply_gelu(bundle x) {
    bundle a;
    EACH(i, BUNDLE) a[i] = at_most(magnitude(x[i]), splat(GELU_LIMIT));
    weighted_normal_tail(a);
    EACH(i, BUNDLE) x[i] = relu(x[i]) - a[i];
}

/* x * sigmoid(z) with z = x * (linear + cubic * x^2), which is carried at twice the precision. */
INLINE void apply_gelu_tanh(bundle x) {
    const vector linear = splat(1.5957691216057308); /* sqrt(8 / pi) */
    const vector cubic = splat(0.07135481627260025); /* 0.044715 times that */
    const vector linear_error = splat(BY_TYPE(-4.534068e-08f, -9.96930880911092e-17));
    const vector cubic_error = splat(BY_TYPE(2.3988325e-09f, -6.175149918155315e-19));
    bundle z, z_error, e;
    EACH(i, BUNDLE) {
        vector a = at_most(magnitude(x[i]), splat(GELU_LIMIT));
        vector square = a * a, term = cubic * square, factor = linear + term;
        vector error = multiply_add(cubic_error, square, linear_error);
        error = multiply_add(cubic, product_error(a, a), error);
        error += product_error(cubic, square) + sum_error(linear, term);
        z[i] = a * factor;
        z_error[i] = multiply_add(a, error, product_error(a, factor));
    }
    decay(z, z_error, e);
    EACH(i, BUNDLE) x[i] = at_least(x[i], splat(-GELU_LIMIT)) * logistic(x[i], e[i]);
}

INLINE void apply_elu(bundle x, vector alpha) {
    bundle a, scale, excess;
    EACH(i, BUNDLE) a[i] = magnitude(x[i]);
    split_decay(a, NULL, scale, excess);
    EACH(i, BUNDLE)
    x[i] = if_negative(x[i], alpha * multiply_add(scale[i], excess[i], scale[i] - 1), x[i]);
}

INLINE void apply_softplus(bundle x) {
    bundle e;
    decay_of_magnitude(x, e);
    log_one_plus(e);
    EACH(i, BUNDLE) x[i] = relu(x[i]) + e[i];
}
