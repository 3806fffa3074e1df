/* A compiled model, laid out for the one kernel build that runs it.
 *
 * Rows lie in the vector lanes and weights are broadcast. No instruction mixes lanes, and the order
 * of every sum is fixed by the model, so a row's result does not depend on its position, its
 * neighbours or any blocking.
 *
 * A strip is LS_STRIP_VECTORS vectors of rows. It has an array of slots in the workspace, each
 * holding one value for all of its rows. Steps name their operands by their offset in that array,
 * so rearranging a tensor costs nothing. A block of strips goes through all steps before the next
 * is read. Lanes past the last row hold copies of it, so they can fail no check that it passes. */
#pragma once

#include "forests/layout.h"
#include "kernels/steps.h"

enum {
    LS_STRIP_VECTORS = 2,
    LS_PIECE_BYTES = 16,     /* transposes move this much of a row at a time */
    LS_PREFETCH_BYTES = 4096 /* weights are fetched so far ahead that even L3 is in time */
};

/* The part of a product from one range of inputs to one range of outputs. */
typedef struct {
    uint32_t input, depth, output, width;
    uint32_t group;      /* outputs that are held in registers at once; divides width */
    int last;            /* it completes its outputs */
    const void *weights; /* (width / group, depth, group) */
    const void *bias;    /* NULL makes it add to its outputs */
} ls_panel;

typedef struct {
    uint32_t height, width;
    uint32_t panel_count;
    uint32_t uses_per_panel; /* strips or instances that a panel serves before the next is read */
    const ls_panel *panels;
    const void *table;
} ls_matrix;

typedef struct ls_program ls_program;

/* Where one stage of a stencil reads and writes: arrays with a value for each row, at these offsets
 * in bytes from `base`. The sources are its inputs, and then the operands of each convolution. */
typedef struct {
    char *base;
    const uint32_t *sources, *targets;
} ls_planes;

/* One build of the kernel template, for one type. */
typedef struct {
    ls_dtype dtype;
    size_t lanes, max_group;
    /* Returns NULL, or the message of a check that failed. */
    const char *(*run)(const ls_program *program, size_t rows, const void *const *inputs,
                       void *const *outputs, void *workspace);
    /* For a program with one input and one output, and no check. It goes on to a strip's end. */
    void (*run_planes)(const ls_program *program, ls_planes planes, size_t rows, void *workspace);
    double (*bare_multiply_adds)(double count);
} ls_kernel;

/* As in its description, with each slot's number turned into its offset in bytes. */
typedef ls_step_spec ls_step;

struct ls_program {
    const ls_kernel *kernel;
    size_t strip_bytes, block_strips;
    size_t workspace_bytes; /* one block, then a strip's rows as the caller lays them out */
    uint32_t constant_count, input_count, output_count, step_count;
    const void *constants;
    const ls_input_spec *inputs;
    const ls_output_spec *outputs; /* their lists are padded to LS_SLOT_MULTIPLE */
    const ls_step *steps;
    const ls_matrix *matrices;
    const ls_forest *forests;
    const char *const *messages;
    struct ls_allocation *allocations;
};

extern const ls_kernel ls_avx512_float32, ls_avx512_float64, ls_avx2_float32, ls_avx2_float64;
extern const ls_kernel ls_portable_float32, ls_portable_float64;

/* Copies the description, in which every slot, index and child must be in range. NULL if memory
 * runs out. */
ls_program *ls_program_create(const ls_kernel *kernel, const ls_program_spec *spec);
void ls_program_destroy(ls_program *program);
