/* How a caller describes one layer of a dense network. */
#ifndef LS_LAYER_H
#define LS_LAYER_H

#include <stdint.h>

typedef enum {
    LS_ACTIVATION_NONE,
    LS_ACTIVATION_RELU,
    LS_ACTIVATION_LEAKY_RELU,
    LS_ACTIVATION_TANH,
    LS_ACTIVATION_SIGMOID,
    LS_ACTIVATION_GELU,
    LS_ACTIVATION_GELU_TANH,
    LS_ACTIVATION_SILU,
    LS_ACTIVATION_ELU,
    LS_ACTIVATION_SOFTPLUS
} ls_activation;

/* activation(x @ weights + bias), or activation(x * weights + bias) if elementwise. */
typedef struct {
    uint32_t inputs, outputs;
    int elementwise;
    ls_activation activation;
    double alpha;        /* of leaky ReLU and ELU */
    const void *weights; /* row-major (inputs, outputs), or (outputs), in the network's type */
    const void *bias;    /* (outputs) */
} ls_layer;

#endif
