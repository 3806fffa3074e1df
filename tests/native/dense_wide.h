/* The kernel template at AVX-512's width and register blocking, on generic vectors, so that any
 * CPU can test that shape. It must give the same bits as a real build with fused multiply-adds. */
#include "dense_checks.h"

#pragma GCC diagnostic ignored "-Wpsabi" /* these vectors never leave this file */

#define KERNEL wide_kernel
#define TARGET
#define VECTOR_BYTES 64
#define MAX_GROUP 12
#define EMULATED
#define FUSED(a, b, c) (add_products(&a, &b, &c), c)

static __attribute__((noinline)) void add_products(const void *a, const void *b, void *sums) {
    for (size_t i = 0; i < VECTOR_BYTES / REAL_BYTES; i++) {
        double x = get(a, REAL_BYTES, i), y = get(b, REAL_BYTES, i), z = get(sums, REAL_BYTES, i);
        put(sums, REAL_BYTES, i, REAL_BYTES == 4 ? fmaf(x, y, z) : fma(x, y, z));
    }
}

#include "kernels/template.h"

static const ls_kernel *fused_build(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &BY_TYPE(ls_avx2_float32, ls_avx2_float64);
#elif defined(__aarch64__)
    return &BY_TYPE(ls_portable_float32, ls_portable_float64);
#endif
    return NULL;
}

int main(void) {
    check_kernel("generic 512-bit vectors", &wide_kernel, fused_build());
    return 0;
}
