#include "backends/dense.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    ls_dtype dtype;
    size_t count, widest;
    ls_layer layers[];
} network;

static double element(const void *array, ls_dtype dtype, size_t index) {
    return dtype == LS_FLOAT32 ? ((const float *)array)[index] : ((const double *)array)[index];
}

static double activate(const ls_layer *layer, double x) {
    switch (layer->activation) {
    case LS_ACTIVATION_RELU:
        return x < 0 ? 0 : x;
    case LS_ACTIVATION_LEAKY_RELU:
        return x < 0 ? layer->alpha * x : x;
    case LS_ACTIVATION_TANH:
        return tanh(x);
    case LS_ACTIVATION_SIGMOID:
        return 1 / (1 + exp(-x));
    case LS_ACTIVATION_GELU:
        return x / 2 * erfc(-x * M_SQRT1_2);
    case LS_ACTIVATION_GELU_TANH:
        return x / (1 + exp(-sqrt(8 / M_PI) * (x + 0.044715 * x * x * x)));
    case LS_ACTIVATION_SILU:
        return x / (1 + exp(-x));
    case LS_ACTIVATION_ELU:
        return x < 0 ? layer->alpha * expm1(x) : x;
    case LS_ACTIVATION_SOFTPLUS:
        return fmax(x, 0) + log1p(exp(-fabs(x)));
    default:
        return x;
    }
}

static ls_verdict evaluate(void *model, const ls_batch *batch) {
    const network *net = model;
    size_t inputs = net->layers[0].inputs, outputs = net->layers[net->count - 1].outputs;
    double *from = batch->workspace, *to = from + net->widest;
    for (size_t row = 0; row < batch->rows; row++) {
        for (size_t i = 0; i < inputs; i++)
            from[i] = element(batch->inputs[0], net->dtype, row * inputs + i);
        for (const ls_layer *layer = net->layers; layer < net->layers + net->count; layer++) {
            for (size_t j = 0; j < layer->outputs; j++) {
                double sum = element(layer->bias, net->dtype, j);
                if (layer->elementwise)
                    sum += from[j] * element(layer->weights, net->dtype, j);
                else
                    for (size_t i = 0; i < layer->inputs; i++)
                        sum +=
                            from[i] * element(layer->weights, net->dtype, i * layer->outputs + j);
                to[j] = activate(layer, sum);
            }
            memcpy(from, to, layer->outputs * sizeof *to);
        }
        for (size_t j = 0; j < outputs; j++)
            if (net->dtype == LS_FLOAT32)
                ((float *)batch->outputs[0])[row * outputs + j] = (float)from[j];
            else
                ((double *)batch->outputs[0])[row * outputs + j] = from[j];
    }
    return LS_EVALUATED;
}

static size_t weight_count(const ls_layer *layer) {
    return (size_t)(layer->elementwise ? 1 : layer->inputs) * layer->outputs;
}

const char *ls_dense_kernel_name(size_t index) {
    return index == 0 ? "portable" : NULL;
}

int ls_dense_create(ls_backend *backend, const ls_layer *layers, size_t count, ls_dtype dtype,
                    const char *kernel_name) {
    if (strcmp(kernel_name, "portable") != 0) return ENOTSUP;
    size_t values = 0;
    for (size_t i = 0; i < count; i++) values += weight_count(&layers[i]) + layers[i].outputs;
    network *net = malloc(sizeof *net + count * sizeof *layers + values * dtype);
    if (!net) return ENOMEM;
    *net = (network){dtype, count, layers[0].inputs};
    char *next = (char *)(net->layers + count);
    for (size_t i = 0; i < count; i++) {
        net->layers[i] = layers[i];
        net->layers[i].weights = next;
        next = mempcpy(next, layers[i].weights, weight_count(&layers[i]) * dtype);
        net->layers[i].bias = next;
        next = mempcpy(next, layers[i].bias, layers[i].outputs * dtype);
        if (layers[i].outputs > net->widest) net->widest = layers[i].outputs;
    }
    *backend = (ls_backend){.model = net,
                            .evaluate = evaluate,
                            .destroy = free,
                            .tile_rows = 256,
                            .workspace_bytes = 2 * net->widest * sizeof(double),
                            .nanoseconds_per_row = (double)values,
                            .concurrent = 1};
    return 0;
}
