/* An algorithm that follows the script in algoInit, in C and as C++. test_optimiser.py has the same
 * in Python, and describes the script. */
#include <longship_optimiser.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef __cplusplus
#include <stdexcept>
#endif

static const longship_value *script;
static int64_t turn, noted;
static longship_value notes[256];

static const longship_value *part(const longship_value *step, const char *name) {
    return longship_member(step, name);
}

static void play(longship_pool *pool) {
    for (uint64_t i = 0; i < script->count; i++) {
        const longship_value *step = &script->items[i];
        const char *verb = part(step, "verb")->text;
        int64_t id = part(step, "id")->integer;
        int priority = (int)part(step, "priority")->integer;
        if (part(step, "turn")->integer != turn) continue;
        if (getenv("SWERVE") && turn == 1) priority++;
        if (!strcmp(verb, "push")) pool->push_in_sample(pool, id, longship_int(id + 100), priority);
        if (!strcmp(verb, "read")) notes[noted++] = *pool->get_out_sample(pool, id);
        if (!strcmp(verb, "destroy")) pool->destroy_all(pool);
        if (!strcmp(verb, "sleep")) usleep((unsigned)id * 1000);
        if (!strcmp(verb, "fail")) pool->fail(pool, "no descent");
#ifdef __cplusplus
        if (!strcmp(verb, "crash")) throw std::runtime_error("uncaught");
#endif
        if (!strcmp(verb, "crash")) abort();
    }
    turn++;
}

static void initialize(longship_pool *pool, const longship_value *algo_init) {
    (void)pool;
    script = algo_init;
}

static void take_decision(longship_pool *pool) {
    notes[noted++] = longship_int(pool->get_current_id(pool));
    notes[noted++] = *pool->get_current_in_sample(pool);
    notes[noted++] = *pool->get_current_out_sample(pool);
    play(pool);
}

static void own_loop(longship_pool *pool) {
    play(pool);
    while (pool->signal_master_and_wait(pool)) take_decision(pool);
}

static void result(longship_pool *pool) {
    pool->set_algo_result(pool, longship_sequence(notes, (uint64_t)noted));
}

static void finish(longship_pool *pool) {
    (void)pool;
    printf("finished after %d turns\n", (int)turn);
}

#define HEAD                                                                                       \
    LONGSHIP_OPTIMISER_VERSION, sizeof(longship_algorithm), "int", "int",                          \
        "sequence<struct<turn: int, verb: string, id: int, priority: int>>", "sequence<int>"

LONGSHIP_ALGORITHM(synchronous) {
    static longship_algorithm it = {HEAD, initialize, play, take_decision, NULL, result, finish};
    return &it;
}

LONGSHIP_ALGORITHM(asynchronous) {
    static longship_algorithm it = {HEAD, initialize, NULL, NULL, own_loop, result, finish};
    return &it;
}
