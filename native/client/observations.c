#include "client/observations.h"

#include <stdlib.h>

bool ls_observations_init(ls_observations *log, uint64_t capacity) {
    *log = (ls_observations){.capacity = capacity};
    pthread_mutex_init(&log->lock, NULL);
    return !capacity || (log->ring = calloc(capacity, sizeof *log->ring));
}

void ls_observations_free(ls_observations *log) {
    pthread_mutex_destroy(&log->lock);
    free(log->ring);
}

void ls_observations_put(ls_observations *log, const ls_observation *observation) {
    pthread_mutex_lock(&log->lock);
    log->ring[log->written++ % log->capacity] = *observation;
    pthread_mutex_unlock(&log->lock);
}

bool ls_observations_take(ls_observations *log, ls_observation *observation) {
    pthread_mutex_lock(&log->lock);
    uint64_t unread = log->written - log->read;
    if (unread) {
        uint64_t dropped = unread > log->capacity ? unread - log->capacity : 0;
        log->read += dropped;
        *observation = log->ring[log->read++ % log->capacity];
        observation->dropped = dropped;
    }
    pthread_mutex_unlock(&log->lock);
    return unread;
}
