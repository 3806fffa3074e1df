/* Preloaded into reactingFoam, this prints the seconds that each step spends on chemistry. It wraps
 * laminar<psiReactionThermo>::correct(), so stock and coupled runs are timed at the same place. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

void _ZN4Foam16combustionModels7laminarINS_17psiReactionThermoEE7correctEv(void *model) {
    static void (*correct)(void *);
    if (!correct) *(void **)&correct = dlsym(RTLD_NEXT, __func__);
    const double start = now();
    correct(model);
    printf("Chemistry took %g s\n", now() - start);
    fflush(stdout);
}
