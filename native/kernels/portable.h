/* The portable build: 128-bit vectors, with no instruction that the compiler's target lacks. */
#define KERNEL BY_TYPE(ls_portable_float32, ls_portable_float64)
#define TARGET
#define VECTOR_BYTES 16

#if defined(__aarch64__)
#include <arm_neon.h>
#define MAX_GROUP 8 /* here the weights take a register each */
#define FUSED(a, b, c) BY_TYPE(vfmaq_f32, vfmaq_f64)(c, a, b)
#else
#ifdef __x86_64__
#include <emmintrin.h>
#define X86(name) BY_TYPE(_mm_##name##_ps, _mm_##name##_pd)
#endif
#define MAX_GROUP 5 /* the products need registers of their own */
#endif

#include "kernels/template.h"
