/* Longship's optimiser ABI: a shared library, in C or C++, as the algorithm of an OptimizerLoop.
 *
 *     cc -O2 -shared -fPIC $(longship config --cflags) search.c -o libsearch.so
 *     OptimizerLoop("fit", "libsearch.so", "search")
 *
 * The library defines LONGSHIP_ALGORITHM(search), and links with nothing of Longship's. Each run of
 * the loop has a process to itself. No C++ exception may leave the library's functions.
 */
#ifndef LONGSHIP_OPTIMISER_H
#define LONGSHIP_OPTIMISER_H

#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#define LONGSHIP_C_LINKAGE extern "C"
#else
#define LONGSHIP_C_LINKAGE
#endif

/* Changes only if a member changes its meaning. Longship refuses a version above its own. */
#define LONGSHIP_OPTIMISER_VERSION 1

enum {
    LONGSHIP_VALUE_NONE,
    LONGSHIP_VALUE_BOOL,
    LONGSHIP_VALUE_INT,
    LONGSHIP_VALUE_DOUBLE,
    LONGSHIP_VALUE_STRING,
    LONGSHIP_VALUE_SEQUENCE,
    LONGSHIP_VALUE_ARRAY,
    LONGSHIP_VALUE_STRUCT
};

/* Longship copies a value that it is given, at once. One that it gives lasts as long as the
 * process, and must not be changed. Members that its kind does not use are zero. This layout is
 * final. */
typedef struct longship_value {
    uint32_t kind;
    uint32_t axes;                      /* of an array that has a shape */
    const char *name;                   /* of a struct's member */
    int64_t integer;                    /* an int, or a bool */
    double real;                        /* a double */
    const char *text;                   /* a string, in UTF-8 */
    uint64_t count;                     /* of items, or of all an array's numbers */
    const struct longship_value *items; /* of a sequence, or the members of a struct */
    const double *reals;                /* an array of double, row-major */
    const int64_t *integers;            /* an array of int or bool, row-major */
    const uint64_t *shape;              /* NULL stands for one axis */
} longship_value;

/* The samples of one run. Call its functions from one thread at a time, and only while Longship is
 * calling the algorithm. A mistake, such as a duplicate id, acts as `fail` does, and the function
 * returns 0 or a value of kind NONE. Members are only ever added at the end. */
typedef struct longship_pool longship_pool;
struct longship_pool {
    uint64_t size; /* how far this Longship's members reach */
    void *state;   /* yours, and NULL at first */

    /* The current sample is the one whose evaluation ended last. */
    int64_t (*get_current_id)(longship_pool *);
    const longship_value *(*get_current_in_sample)(longship_pool *);
    const longship_value *(*get_current_out_sample)(longship_pool *);
    const longship_value *(*get_out_sample)(longship_pool *, int64_t id);
    /* The highest priority, of 0 to 255, is evaluated first. Ties go in order. */
    void (*push_in_sample)(longship_pool *, int64_t id, longship_value sample, int priority);
    /* Drops every sample. The results of those that are running will be discarded. */
    void (*destroy_all)(longship_pool *);

    /* Only in start_to_take_decision. Returns 1 when the next sample has been evaluated, or 0 when
     * none is left, and then the algorithm must return. After a failure it never returns. */
    int (*signal_master_and_wait)(longship_pool *);
    /* For get_algo_result to call. */
    void (*set_algo_result)(longship_pool *, longship_value result);
    /* The loop fails with this message, as soon as the algorithm returns or waits. */
    void (*fail)(longship_pool *, const char *message);
};

/* Members are only ever added at the end, and NULL is the default of each. */
typedef struct {
    uint32_t version; /* LONGSHIP_OPTIMISER_VERSION */
    uint32_t size;    /* sizeof(longship_algorithm) */

    /* "bool", "int", "double", "string", "sequence<T>", "array<double>" (or of int or bool), or
     * "struct<name: T, other: T>". The last two members default to "string". */
    const char *in_type, *out_type, *algo_init_type, *algo_result_type;

    /* Optional. `algo_init` has the kind NONE if the port has no value. */
    void (*initialize)(longship_pool *, const longship_value *algo_init);
    /* A synchronous algorithm pushes its first samples, and decides once for each result. */
    void (*start)(longship_pool *);
    void (*take_decision)(longship_pool *);
    /* An asynchronous one has this instead: its whole loop, which runs in a thread of its own. */
    void (*start_to_take_decision)(longship_pool *);
    /* Optional, and in this order. Neither is called after a failure. */
    void (*get_algo_result)(longship_pool *);
    void (*finish)(longship_pool *);
} longship_algorithm;

/* Begins the definition of an entry: a function that returns the address of a static algorithm. */
#define LONGSHIP_ALGORITHM(entry)                                                                  \
    LONGSHIP_C_LINKAGE __attribute__((visibility("default"))) const longship_algorithm *entry(void)

/* ---- Values. None of these copies what its arguments point to. ---- */

static inline longship_value longship_of_kind(uint32_t kind) {
    longship_value value;
    memset(&value, 0, sizeof value);
    value.kind = kind;
    return value;
}

static inline longship_value longship_bool(int truth) {
    longship_value value = longship_of_kind(LONGSHIP_VALUE_BOOL);
    value.integer = truth != 0;
    return value;
}

static inline longship_value longship_int(int64_t integer) {
    longship_value value = longship_of_kind(LONGSHIP_VALUE_INT);
    value.integer = integer;
    return value;
}

static inline longship_value longship_double(double real) {
    longship_value value = longship_of_kind(LONGSHIP_VALUE_DOUBLE);
    value.real = real;
    return value;
}

static inline longship_value longship_string(const char *text) {
    longship_value value = longship_of_kind(LONGSHIP_VALUE_STRING);
    value.text = text;
    return value;
}

static inline longship_value longship_sequence(const longship_value *items, uint64_t count) {
    longship_value value = longship_of_kind(LONGSHIP_VALUE_SEQUENCE);
    value.items = items;
    value.count = count;
    return value;
}

/* Of doubles, on one axis. For any other array, set the members yourself. */
static inline longship_value longship_array(const double *reals, uint64_t count) {
    longship_value value = longship_of_kind(LONGSHIP_VALUE_ARRAY);
    value.reals = reals;
    value.count = count;
    return value;
}

static inline longship_value longship_named(const char *name, longship_value member) {
    member.name = name;
    return member;
}

static inline longship_value longship_struct(const longship_value *named, uint64_t count) {
    longship_value value = longship_sequence(named, count);
    value.kind = LONGSHIP_VALUE_STRUCT;
    return value;
}

/* NULL if the struct has no such member. */
static inline const longship_value *longship_member(const longship_value *value, const char *name) {
    for (uint64_t i = 0; value->kind == LONGSHIP_VALUE_STRUCT && i < value->count; i++)
        if (!strcmp(value->items[i].name, name)) return &value->items[i];
    return NULL;
}

#ifdef __cplusplus
}
#endif

#endif
