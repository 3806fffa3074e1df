/* Preloaded into a job. Counts what Longship's core calls, in a file that all processes map. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { TELEMETRY_CLOCK, OTHER_CLOCK, ALLOCATION };

extern void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);
static _Atomic int64_t *counts;

__attribute__((constructor)) static void start(void) {
    int file = open(getenv("COUNTS"), O_RDWR);
    counts = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

static void count(int what, void *caller) {
    Dl_info place;
    if (counts && dladdr(caller, &place) && strstr(place.dli_fname, "_native/_core"))
        counts[what]++;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    count(clock == CLOCK_MONOTONIC_RAW ? TELEMETRY_CLOCK : OTHER_CLOCK,
          __builtin_return_address(0));
    return (int)syscall(SYS_clock_gettime, clock, now);
}

void *malloc(size_t bytes) {
    count(ALLOCATION, __builtin_return_address(0));
    return __libc_malloc(bytes);
}

void *calloc(size_t members, size_t bytes) {
    count(ALLOCATION, __builtin_return_address(0));
    return __libc_calloc(members, bytes);
}
