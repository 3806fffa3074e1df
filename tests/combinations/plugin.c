/* The reference's network. Its configuration is the number of outputs, and then the weights. */
#include <math.h>
#include <stdlib.h>

#include <longship_backend.h>

enum { INPUTS = 8, HIDDEN = 5, MOST_OUTPUTS = 7 };

typedef struct {
    int outputs;
    double first[INPUTS * HIDDEN], second[HIDDEN * MOST_OUTPUTS], bias[MOST_OUTPUTS];
} network;

static int evaluate(void *state, longship_batch *batch) {
    const network *w = state;
    const double *x = batch->inputs;
    double *z = batch->outputs;
    for (uint64_t row = 0; row < batch->rows; row++, x += INPUTS, z += w->outputs) {
        for (int j = 0; j < w->outputs; j++) z[j] = w->bias[j];
        for (int h = 0; h < HIDDEN; h++) {
            double sum = 0;
            for (int i = 0; i < INPUTS; i++) sum += x[i] * w->first[i * HIDDEN + h];
            for (int j = 0; j < w->outputs; j++)
                z[j] += tanh(sum) * w->second[h * MOST_OUTPUTS + j];
        }
    }
    return LONGSHIP_OK;
}

int longship_backend_create(const char *config, longship_model *model, char *message) {
    (void)message;
    network *w = malloc(sizeof *w);
    if (!w) return LONGSHIP_FAILED;
    char *rest;
    w->outputs = (int)strtod(config, &rest);
    for (int i = 0; i < INPUTS * HIDDEN; i++) w->first[i] = strtod(rest, &rest);
    for (int i = 0; i < HIDDEN * MOST_OUTPUTS; i++) w->second[i] = strtod(rest, &rest);
    for (int i = 0; i < MOST_OUTPUTS; i++) w->bias[i] = strtod(rest, &rest);
    *model = (longship_model){.inputs = INPUTS,
                              .outputs = w->outputs,
                              .dtype = LONGSHIP_FLOAT64,
                              .state = w,
                              .evaluate = evaluate,
                              .destroy = free};
    return LONGSHIP_OK;
}
