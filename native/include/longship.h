/* Calls a learned model from a solver in C or C++. Link with `longship config --cflags --libs`,
 * and start the solver with `longship run -n RANKS --programme FILE -- SOLVER`.
 *
 * The library needs only libc. It never exits, prints, starts a thread or installs a signal
 * handler. Threads may share a ship, but a binding is for one thread at a time.
 */
#ifndef LONGSHIP_H
#define LONGSHIP_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    LONGSHIP_OK = 0,
    LONGSHIP_PLAN_ERROR = 1,        /* there is no run to attach to, or it refused this rank */
    LONGSHIP_FIELD_ERROR = 2,       /* this call's arguments are wrong. Nothing was changed */
    LONGSHIP_RESPONSE_REJECTED = 3, /* the model's answer failed a check. Nothing was changed */
    LONGSHIP_PEER_FAILURE = 4       /* the run is over. Exit within its grace, or be killed */
} longship_status;

/* Why this thread's last failed call failed. It lasts until another fails. Never NULL. */
const char *longship_message(void);

/* ---- The run ---- */

typedef struct longship_ship longship_ship;

/* Collective over the `ranks` processes that couple, once a run. A serial solver passes 0 and 1.
 * On failure `*ship` is NULL. The programmes are the files that the variable LONGSHIP_PROGRAMME
 * names. The first rank on each node starts its processes, which is safe after MPI_Init. */
longship_status longship_attach(int rank, int ranks, longship_ship **ship);

/* The same, with the paths of programme files, separated by ':', in place of the variable. NULL is
 * allowed. `longship run --programme` overrides both. */
longship_status longship_attach_to(const char *files, int rank, int ranks, longship_ship **ship);

/* Not collective. Frees the ship and all its bindings, whatever the status. A rank that exits
 * without this call fails the run. A node's last rank waits for its records. NULL is allowed. */
longship_status longship_detach(longship_ship *ship);

/* Ends the run on every rank, and returns. With a NULL `cause`, it is longship_message(). */
void longship_fail(longship_ship *ship, const char *cause);

/* Sets `*stop` to 1 if the time limit is near, and otherwise to 0. It waits for no other rank, yet
 * all ranks first see 1 at their n-th call, for the same n. So call it once a step on each. */
longship_status longship_stop_requested(longship_ship *ship, int *stop);

/* Starts a new topology generation on this rank. Responses to older requests are rejected. */
void longship_topology_changed(longship_ship *ship);

/* ---- What a programme declares ---- */

typedef struct {
    const char *name;
    int32_t width;
    int32_t is_output;
} longship_declaration;

/* The name of the run's programme number `index`, from 0, or NULL. The ship owns it. */
const char *longship_programme_name(const longship_ship *ship, int index);

/* The inputs, then the outputs. A field that is both comes twice. The ship owns the array. */
longship_status longship_describe(const longship_ship *ship, const char *programme,
                                  const longship_declaration **fields, int *count);

/* 1 if the programme has a Record, or declares that input uniform. Otherwise 0. */
int longship_keeps_samples(const longship_ship *ship, const char *programme);
int longship_is_uniform(const longship_ship *ship, const char *programme, const char *field);

/* The ghost cells that each array must have on every side, or -1 if the programme has no halo. */
int longship_halo(const longship_ship *ship, const char *programme);

/* The name of a field's own length, such as "edges", or NULL if it has none. The ship owns it. */
const char *longship_length_name(const longship_ship *ship, const char *programme,
                                 const char *field);

/* ---- Fields ---- */

/* An input may have any of these types. An output is FLOAT32 or FLOAT64. */
typedef enum {
    LONGSHIP_FLOAT16 = 2,
    LONGSHIP_FLOAT32 = 4,
    LONGSHIP_FLOAT64 = 8,
    LONGSHIP_INT8 = 0x101,
    LONGSHIP_INT16 = 0x102,
    LONGSHIP_INT32 = 0x104,
    LONGSHIP_INT64 = 0x108,
    LONGSHIP_UINT8 = 0x201,
    LONGSHIP_UINT16 = 0x202,
    LONGSHIP_UINT32 = 0x204,
    LONGSHIP_UINT64 = 0x208,
    LONGSHIP_BOOL8 = 0x301, /* true if it is not 0. C's bool is this one */
    LONGSHIP_BOOL16 = 0x302,
    LONGSHIP_BOOL32 = 0x304,
    LONGSHIP_BOOL64 = 0x308,
    LONGSHIP_SWAPPED = 0x1000 /* added to a type that is in the other byte order */
} longship_dtype;

/* A view of the solver's memory. Component j of cell i lies `i * cell_stride + j *
 * component_stride` bytes after `data`. Strides may be negative. */
typedef struct {
    const char *name;
    void *data;
    longship_dtype dtype;
    int64_t cells, width;
    int64_t cell_stride, component_stride;
} longship_field;

/* Views of `data[cells][width]`. An input is never written, so it may be const. */
longship_field longship_doubles(const char *name, const double *data, int64_t cells, int64_t width);
longship_field longship_floats(const char *name, const float *data, int64_t cells, int64_t width);

enum { LONGSHIP_MAX_AXES = 16 };

/* A view with any number of axes, such as the inner part of a grid. Members that are not needed
 * must be 0. Element (i, j, ...) lies `i * strides[0] + j * strides[1] + ...` bytes after `data`.
 *
 * Some axes count cells, and the others, in their order, hold one cell's value. With a `cell_rank`
 * of 0, the last axes hold the value, and the field's declaration says how many they are. A uniform
 * field's array has only those, so one number has rank 0. It is read again in each exchange.
 */
typedef struct {
    const char *name;
    void *data;
    longship_dtype dtype;
    int32_t rank;
    int64_t shape[LONGSHIP_MAX_AXES], strides[LONGSHIP_MAX_AXES];
    int32_t cell_rank, cell_axes[LONGSHIP_MAX_AXES]; /* axes count from 0 */
    /* With this, cells are counted with the first cell axis fastest, and not the last. Messages
     * count each axis from its lower bound, and a list of active cells counts from 1. Unless the
     * field's width is 1, an array of several axes must state its cell axes. */
    int32_t is_fortran;
    int64_t lower_bounds[LONGSHIP_MAX_AXES];
} longship_array;

/* A view of the whole C array `data[shape[0]][shape[1]]...`. */
longship_array longship_whole_array(const char *name, const void *data, longship_dtype dtype,
                                    int rank, const int64_t *shape);

/* Narrows one axis to the `count` elements from `first`, which leaves out a halo. If they are not
 * all inside the array, the result is refused when it is used. */
longship_array longship_section(longship_array array, int axis, int64_t first, int64_t count);

typedef enum {
    LONGSHIP_MASK = 0,    /* one byte a cell, not 0 where it is active */
    LONGSHIP_INDEX32 = 1, /* cell numbers from 0, as int32_t */
    LONGSHIP_INDEX64 = 2  /* as int64_t */
} longship_active_kind;

/* The cells that the model sees. The others keep their values, unless a rule fills them. */
typedef struct {
    longship_active_kind kind;
    const void *data;
    int64_t length;
} longship_active;

typedef struct longship_binding longship_binding;

/* Checks the views once, and copies them. The memory stays the solver's, and must stay in place
 * while the binding is used. Fields that the programme does not name are ignored. It is cheap
 * enough for every step. On failure `*binding` is NULL. */
longship_status longship_bind(longship_ship *ship, const char *programme,
                              const longship_field *fields, int count, longship_binding **binding);

/* The same for arrays. All must have cell axes of the same lengths, with the programme's halo if
 * it has one. A uniform field has none, and one with its own length has one, for its entries. */
longship_status longship_bind_arrays(longship_ship *ship, const char *programme,
                                     const longship_array *arrays, int count,
                                     longship_binding **binding);

/* Cancels its pending request, if any, and frees it. NULL is allowed. */
void longship_unbind(longship_binding *binding);

/* ---- Exchanges. None is collective ---- */

/* Evaluates the programme, and writes every output or none. A NULL `active` means all cells. */
longship_status longship_exchange(longship_binding *binding, const longship_active *active,
                                  double time, int64_t time_index);

/* The same in two halves, with one pending request a binding. The inputs and `active` have been
 * read when longship_submit returns. The outputs are written only inside longship_wait. */
longship_status longship_submit(longship_binding *binding, const longship_active *active,
                                double time, int64_t time_index);
longship_status longship_wait(longship_binding *binding);

/* Where each cell's outputs came from. */
typedef enum {
    LONGSHIP_CELL_SKIPPED = 0, /* it was not active, and no rule filled it */
    LONGSHIP_CELL_MODEL = 1,
    LONGSHIP_CELL_BYPASS = 2,
    LONGSHIP_CELL_FALLBACK = 3,
    LONGSHIP_CELL_EXACT = 4,
    LONGSHIP_CELL_DECLINED = 5 /* its outputs are as they were, for the solver to compute */
} longship_cell_status;

/* Like longship_exchange and longship_submit, with two arrays whose names are not used. Either may
 * be NULL. `active` is a mask of a BOOL type with the cells' shape. Where the cells have one axis,
 * it may instead be a list of cell numbers, of an integer type. `cell_status` is INT8 and has the
 * cells' shape. It is written with the outputs, so its memory must stay in place until then. */
longship_status longship_exchange_with(longship_binding *binding, const longship_array *active,
                                       const longship_array *cell_status, double time,
                                       int64_t time_index);
longship_status longship_submit_with(longship_binding *binding, const longship_array *active,
                                     const longship_array *cell_status, double time,
                                     int64_t time_index);

/* Abandons the pending request, if any. */
void longship_cancel(longship_binding *binding);

/* ---- Learning ---- */

/* Offers the solver's own answers to the programme's Record. `arrays` has every input, and the
 * outputs that the solver has computed. `active` is as for longship_exchange_with. Not collective.
 */
longship_status longship_record(longship_ship *ship, const char *programme,
                                const longship_array *arrays, int count,
                                const longship_array *active);

/* Swaps in rank 0's `file`: a programme file with the same fields, or a model's own file. It is
 * collective. The next exchange uses the new model, and bindings stay good. After a PLAN_ERROR the
 * old one goes on. */
longship_status longship_update(longship_ship *ship, const char *programme, const char *file);

/* Of the model that answered this rank's last exchange. The launched one is 0. */
longship_status longship_version(const longship_ship *ship, const char *programme,
                                 int64_t *version);

/* ---- Recipes ---- */

typedef enum {
    LONGSHIP_ACCEPTED = 0,         /* it is applied, and in the workflow's journal */
    LONGSHIP_QUEUED = 1,           /* it is on disk, and is judged when the workflow goes on */
    LONGSHIP_ALREADY_RECEIVED = 2, /* from another rank, or from an earlier attempt */
    LONGSHIP_LIMIT_MET = 3,        /* it has fired as often as it may */
    LONGSHIP_ENDED = 4             /* its recipe has ended */
} longship_answer;

/* Sends a sensory event with `count` ingredients to the recipe that runs this solver, and waits at
 * most 30 s for the answer. It needs no ship, and is not collective. A whole number suits an int or
 * a bool too. Events with the same `id` count as one. With a NULL `id`, so do those that are alike
 * and the n-th of their processes. `answer` may be NULL, and is left alone on failure: a
 * PLAN_ERROR outside a recipe, or a FIELD_ERROR if the event is not as the recipe declares it. */
longship_status longship_fire(const char *event, const char *const *names, const double *values,
                              int count, const char *id, longship_answer *answer);

/* ---- Telemetry ---- */

/* One step of a transport equation that the solver solves itself, around an exchange. */
typedef struct {
    int64_t cells, iterations, bounded_cells;
    double pre_solve_seconds, assembly_seconds, solve_seconds, post_solve_seconds, commit_seconds;
} longship_transport_step;

/* Call it for every step. The run's `profile_every` decides which ones count. */
longship_status longship_record_transport(longship_ship *ship, const char *programme,
                                          const char *field, const longship_transport_step *step);

#ifdef __cplusplus
}
#endif

#endif
