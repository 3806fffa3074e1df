/* A solver may trap on NaN, as OpenFOAM does. Ours are reported, and must not raise SIGFPE. */
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

static inline unsigned ls_hold_traps(void) {
#if defined(__x86_64__)
    unsigned before = _mm_getcsr();
    if (~before & _MM_MASK_MASK) _mm_setcsr(before | _MM_MASK_MASK);
    return before;
#elif defined(__aarch64__)
    const unsigned long trap_enables = 0x9f00; /* FPCR's IOE, DZE, OFE, UFE, IXE and IDE */
    unsigned long before;
    __asm__ volatile("mrs %0, fpcr" : "=r"(before));
    if (before & trap_enables)
        __asm__ volatile("msr fpcr, %0" ::"r"(before & ~trap_enables) : "memory");
    return (unsigned)before;
#else
    return 0;
#endif
}

static inline void ls_restore_traps(unsigned before) {
#if defined(__x86_64__)
    if (_mm_getcsr() != before) _mm_setcsr(before);
#elif defined(__aarch64__)
    unsigned long now;
    __asm__ volatile("mrs %0, fpcr" : "=r"(now));
    if (now != before) __asm__ volatile("msr fpcr, %0" ::"r"((unsigned long)before) : "memory");
#else
    (void)before;
#endif
}
