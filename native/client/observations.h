/* A ring of finished exchanges. When it is full the oldest goes, so a writer never waits. */
#ifndef LS_OBSERVATIONS_H
#define LS_OBSERVATIONS_H

#include "client/client.h"

#include <pthread.h>
#include <stdbool.h>

typedef struct {
    pthread_mutex_t lock;
    ls_observation *ring;
    uint64_t capacity, written, read;
} ls_observations;

bool ls_observations_init(ls_observations *log, uint64_t capacity);
void ls_observations_free(ls_observations *log);
void ls_observations_put(ls_observations *log, const ls_observation *observation);
bool ls_observations_take(ls_observations *log, ls_observation *observation);

#endif
