/* Sutherland's law for the viscosity of air, as a plug-in. 05_plugin.py says how to build it. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <longship_backend.h>

typedef struct {
    double scale, temperature;
} gas;

static int evaluate(void *state, longship_batch *batch) {
    const gas *air = state;
    const double *T = batch->inputs;
    double *mu = batch->outputs;
    for (uint64_t row = 0; row < batch->rows; row++)
        mu[row] = air->scale * T[row] * sqrt(T[row]) / (T[row] + air->temperature);
    return LONGSHIP_OK;
}

int longship_backend_create(const char *config, longship_model *model, char *message) {
    gas *air = malloc(sizeof *air);
    if (!air || sscanf(config, "As=%lf Ts=%lf", &air->scale, &air->temperature) != 2) {
        snprintf(message, LONGSHIP_MESSAGE_BYTES, "config must be like 'As=1.458e-6 Ts=110.4'");
        free(air);
        return LONGSHIP_FAILED;
    }
    *model = (longship_model){.inputs = 1,
                              .outputs = 1,
                              .dtype = LONGSHIP_FLOAT64,
                              .state = air,
                              .evaluate = evaluate,
                              .destroy = free};
    return LONGSHIP_OK;
}

/* Optional. With this, the node's cores share each request, in tiles. */
const longship_capabilities *longship_backend_capabilities(void *state) {
    (void)state;
    static const longship_capabilities declared = {.version = LONGSHIP_CAPABILITIES_VERSION,
                                                   .size = sizeof declared,
                                                   .concurrent = 1,
                                                   .preferred_batch = 8192};
    return &declared;
}
