/* A plug-in that declares what its config says, and answers with what the host gave it.
 *
 * Inputs: x, how many evaluations to wait for, and for how many seconds. Outputs: see COLUMNS in
 * support/plugins.py. Every programme that loads this library shares its counters. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <longship_backend.h>

enum { INPUTS = 3, OUTPUTS = 11 };

typedef struct {
    longship_capabilities declared;
    uint64_t from_the_future;
    char *config;
} probe;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int inside, overlap; /* the most inside at once, since none was */

static long long option(const probe *self, const char *name, long long otherwise) {
    char key[64];
    int length = snprintf(key, sizeof key, " %s=", name);
    const char *found = strstr(self->config, key);
    return found ? atoll(found + length) : otherwise;
}

static int count(int change) {
    pthread_mutex_lock(&lock);
    if (!inside) overlap = 0;
    if ((inside += change) > overlap) overlap = inside;
    int most = overlap;
    pthread_mutex_unlock(&lock);
    return most;
}

static void touch(const char *name, long long number) {
    char path[64];
    snprintf(path, sizeof path, "%s-%lld", name, number);
    close(open(path, O_CREAT | O_WRONLY, 0600));
}

static int meet(const longship_batch *batch, double wanted, double seconds) {
    count(1);
    if (batch->time_index > 0) touch("entered", batch->time_index);
    for (; count(0) < wanted && seconds > 0; seconds -= 0.001) usleep(1000);
    return count(-1);
}

static int evaluate(void *state, longship_batch *batch) {
    const probe *self = state;
    const double *inputs = batch->inputs;
    double *outputs = batch->outputs;
    batch->device_bytes = option(self, "device_bytes", 0);
    snprintf(batch->message, LONGSHIP_MESSAGE_BYTES, "x is %g", inputs[0]);
    if (batch->attempt < option(self, "retries", 0)) return LONGSHIP_RETRY;
    if (inputs[0] == -1) return LONGSHIP_FAILED;
    if (inputs[0] == -2) return LONGSHIP_REJECT;
    if (inputs[0] == -3) raise(SIGSEGV);
    int met = meet(batch, inputs[1], inputs[2]);

    uint64_t bytes =
        self->declared.workspace_bytes + batch->rows * self->declared.workspace_bytes_per_row;
    double *calls = bytes ? batch->workspace : &(double){0}; /* since the workspace was fresh */
    if (batch->fresh_workspace) memset(calls, 0, bytes);
    ++*calls;
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    uintptr_t addresses = (uintptr_t)inputs | (uintptr_t)outputs | (uintptr_t)batch->workspace;
    for (uint64_t row = 0; row < batch->rows; row++) {
        double x = inputs[INPUTS * row];
        double answer[OUTPUTS] = {x == -4 ? NAN : x * option(self, "gain", 2),
                                  batch->rows,
                                  batch->threads,
                                  CPU_COUNT(&cpus),
                                  met,
                                  *calls,
                                  addresses & -addresses,
                                  batch->attempt,
                                  batch->rank,
                                  batch->time,
                                  batch->exchange};
        memcpy(outputs + OUTPUTS * row, answer, sizeof answer);
    }
    return LONGSHIP_OK;
}

static void destroy(void *state) {
    probe *self = state;
    if (option(self, "destroy_mark", 0)) touch("destroyed", option(self, "destroy_mark", 0));
    free(self->config);
    free(self);
}

#define DECLARE(name) .name = option(self, #name, 0)

int longship_backend_create(const char *config, longship_model *model, char *message) {
    probe *self = calloc(1, sizeof *self);
    if (!self || asprintf(&self->config, " %s", config) < 0) return LONGSHIP_FAILED;
    puts("The probe is loading.");
    fflush(stdout);
    if (option(self, "crash", 0)) raise(SIGSEGV);
    if (option(self, "refuse", 0)) {
        snprintf(message, LONGSHIP_MESSAGE_BYTES, "no licence for%s", self->config);
        return LONGSHIP_FAILED;
    }
    self->declared = (longship_capabilities){
        .version = option(self, "version", LONGSHIP_CAPABILITIES_VERSION),
        .size = option(self, "size", sizeof self->declared),
        DECLARE(owns_threads),
        DECLARE(concurrent),
        DECLARE(input_memory),
        DECLARE(output_memory),
        DECLARE(completion),
        DECLARE(persistent_device_state),
        DECLARE(recreates_workspace),
        DECLARE(alignment),
        DECLARE(preferred_batch),
        DECLARE(workspace_bytes),
        DECLARE(workspace_bytes_per_row),
        DECLARE(bytes_per_row),
        DECLARE(coalesce),
    };
    self->from_the_future = option(self, "from_the_future", 0);
    *model = (longship_model){.inputs = option(self, "inputs", INPUTS),
                              .outputs = OUTPUTS,
                              .dtype = option(self, "dtype", LONGSHIP_FLOAT64),
                              .state = self,
                              .evaluate = option(self, "idle", 0) ? NULL : evaluate,
                              .destroy = destroy};
    return LONGSHIP_OK;
}

#ifndef HOST_ONLY
const longship_capabilities *longship_backend_capabilities(void *state) {
    return &((probe *)state)->declared;
}
#endif
