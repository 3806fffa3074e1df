/* A result holds a run of slots until its last reader is done, and the run is then used again. So
 * there are as many runs as results that are needed at once, however deep the network is: a chain
 * has two. Result 0 is the input, and result i + 1 is that of layer i. */
#include "kernels/placement.h"

#include <stdlib.h>

#include "kernels/network.h"

typedef struct {
    size_t *last_reader, *run_of; /* by result */
    size_t *widths, run_count;
    size_t *free_runs, free_count;
} placement;

static void release_if_done(placement *p, size_t result, size_t reader) {
    if (p->last_reader[result] == reader) p->free_runs[p->free_count++] = p->run_of[result];
}

static void release_operands(placement *p, const ls_layer *layer, size_t result) {
    size_t source = result - 1 - layer->skips, addend = result - layer->adds;
    if (layer->adds && addend != source) release_if_done(p, addend, result);
    release_if_done(p, source, result);
}

/* The run that was freed last is the most likely to be in cache. */
static void occupy_run(placement *p, size_t result, size_t width) {
    size_t run = p->free_count ? p->free_runs[--p->free_count] : p->run_count++;
    p->run_of[result] = run;
    if (p->widths[run] < width) p->widths[run] = width;
}

size_t *ls_place_results(const ls_layer *layers, size_t count, size_t *slots) {
    size_t results = count + 1, *arrays = calloc(4 * results, sizeof *arrays);
    if (!arrays) return NULL;
    placement p = {.run_of = arrays,
                   .last_reader = arrays + results,
                   .widths = arrays + 2 * results,
                   .free_runs = arrays + 3 * results};
    for (size_t i = 0; i < count; i++) {
        p.last_reader[i - layers[i].skips] = i + 1;
        if (layers[i].adds) p.last_reader[i + 1 - layers[i].adds] = i + 1;
    }

    occupy_run(&p, 0, layers[0].inputs);
    for (size_t i = 0; i < count; i++) {
        /* An elementwise layer may overwrite its operands: it writes no slot above one it reads. */
        if (layers[i].elementwise) release_operands(&p, &layers[i], i + 1);
        occupy_run(&p, i + 1, layers[i].outputs);
        if (!layers[i].elementwise) release_operands(&p, &layers[i], i + 1);
    }

    size_t *starts = p.free_runs;
    *slots = 0;
    for (size_t run = 0; run < p.run_count; run++) {
        starts[run] = *slots;
        *slots += (p.widths[run] + LS_SLOT_MULTIPLE - 1) / LS_SLOT_MULTIPLE * LS_SLOT_MULTIPLE;
    }
    for (size_t result = 0; result < results; result++) arrays[result] = starts[p.run_of[result]];
    return arrays;
}
