/* Multilinear interpolation on uneven axes, as a solver would link it: for one number of AXES, with
 * a branchless search. It finds the cells of BLOCK rows, and fetches their corners, before it
 * interpolates any. */
#include <stddef.h>

enum { CORNERS = 1 << AXES };

void interpolate(const double *const *axes, const size_t *lengths, const double *values,
                 const double *x, double *y, size_t rows) {
    size_t strides[AXES], corners[CORNERS] = {0};
    for (size_t a = AXES, stride = 1; a--; stride *= lengths[a]) strides[a] = stride;
    for (size_t c = 0; c < CORNERS; c++)
        for (size_t a = 0; a < AXES; a++) corners[c] += (c >> (AXES - 1 - a) & 1) * strides[a];

    for (size_t first = 0; first < rows; first += BLOCK) {
        size_t count = rows - first < BLOCK ? rows - first : BLOCK, cells[BLOCK] = {0};
        double weights[BLOCK][AXES];
        for (size_t a = 0; a < AXES; a++) {
            const double *axis = axes[a], *at = x + first * AXES + a;
            size_t lows[BLOCK] = {0};
            for (size_t left = lengths[a] - 1; left > 1; left -= left / 2)
                for (size_t r = 0; r < count; r++)
                    lows[r] += -(size_t)(axis[lows[r] + left / 2] <= at[r * AXES]) & left / 2;
            for (size_t r = 0; r < count; r++) {
                const double *ends = axis + lows[r];
                weights[r][a] = (at[r * AXES] - ends[0]) / (ends[1] - ends[0]);
                cells[r] += lows[r] * strides[a];
            }
        }
        for (size_t r = 0; r < count; r++)
            for (size_t c = 0; c < CORNERS; c += 2)
                __builtin_prefetch(values + cells[r] + corners[c]);
        for (size_t r = 0; r < count; r++) {
            double v[CORNERS];
            for (size_t c = 0; c < CORNERS; c++) v[c] = values[cells[r] + corners[c]];
#pragma GCC unroll 8
            for (size_t a = 0; a < AXES; a++)
#pragma GCC unroll 16
                for (size_t c = 0; c < CORNERS >> (a + 1); c++)
                    v[c] += weights[r][a] * (v[c + (CORNERS >> (a + 1))] - v[c]);
            y[first + r] = v[0];
        }
    }
}
