/* A periodic ring of cells, cut among threads that stand for ranks. The last rank is empty. */
#include "check.h"
#include "equation/equation.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

enum { CELLS = 600, MOST_RANKS = 4 };
static const double WIDTH = 1.0 / CELLS, DT = 1e-3;

typedef struct {
    int ranks, max_iterations;
    ls_advection advection;
    pthread_barrier_t barrier;
    const double *posted[MOST_RANKS];
    double x[CELLS];
    float twice[CELLS];
} ring;

typedef struct {
    ring *ring;
    int rank, solving;
    ls_step_outcome outcome;
} member;

/* The empty rank makes no halo call, so halos have a barrier of their own. */
static pthread_barrier_t halo_barrier;

static int swap(void *context, const double *send, double *receive, int32_t width) {
    member *me = context;
    const double **posted = me->ring->posted;
    posted[me->rank] = send;
    pthread_barrier_wait(&halo_barrier);
    size_t bytes = (size_t)width * sizeof *send;
    memcpy(receive, posted[(me->rank + me->solving - 1) % me->solving] + width, bytes);
    memcpy(receive + width, posted[(me->rank + 1) % me->solving], bytes);
    pthread_barrier_wait(&halo_barrier);
    return 0;
}

static int add(void *context, double *values, int32_t count) {
    member *me = context;
    double sums[8] = {0};
    me->ring->posted[me->rank] = values;
    pthread_barrier_wait(&me->ring->barrier);
    for (int rank = 0; rank < me->ring->ranks; rank++)
        for (int32_t i = 0; i < count; i++) sums[i] += me->ring->posted[rank][i];
    pthread_barrier_wait(&me->ring->barrier);
    memcpy(values, sums, (size_t)count * sizeof *sums);
    return 0;
}

static void *take_step(void *context) {
    member *me = context;
    int32_t cells = me->rank < me->solving ? CELLS / me->solving : 0, first = me->rank * cells;
    int32_t owner[CELLS + 1], neighbour[CELLS], faces = cells ? cells + 1 : 0;
    double volumes[CELLS], centres[CELLS][3] = {0}, at[CELLS + 1][3] = {0};
    double areas[CELLS + 1][3] = {0};
    for (int32_t i = 0; i < cells; i++)
        volumes[i] = WIDTH, centres[i][0] = (first + i + 0.5) * WIDTH, neighbour[i] = i + 1;
    for (int32_t face = 0; face < faces; face++) {
        owner[face] = face == cells - 1 ? 0 : face == cells ? cells - 1 : face;
        areas[face][0] = face == cells - 1 ? -1 : 1;
        at[face][0] = centres[owner[face]][0] + areas[face][0] * WIDTH / 2;
    }
    int32_t shared[] = {cells - 1, cells};
    ls_mesh_spec layout = {cells,
                           faces,
                           cells ? cells - 1 : 0,
                           owner,
                           neighbour,
                           volumes,
                           centres[0],
                           at[0],
                           areas[0],
                           cells ? 2 : 0,
                           shared,
                           1,
                           (double[]){1, 0, 0}};
    char message[LS_MESSAGE_BYTES];
    ls_mesh *mesh = ls_mesh_create(&layout, message);
    CHECK(mesh, "%s", message);

    ls_instruction twice[] = {{LS_OP_NUMBER, 0, 2}, {LS_OP_LOAD, 0, 0}, {LS_OP_MULTIPLY, 0, 0}};
    ls_derived derived = {"twice", {2, twice}};
    ls_equation_spec spec = {
        2,     {[LS_DIFFUSIVITY] = {1, twice}}, 1, &derived, me->ring->advection, 1,
        1e-12, me->ring->max_iterations};
    CHECK(!ls_equation_create(mesh, &spec, message), "a formula that leaves two values");
    derived.formula.length = 3;
    ls_equation *equation = ls_equation_create(mesh, &spec, message);
    CHECK(equation, "%s", message);

    ls_values operands[] = {{me->ring->x + first, LS_FLOAT64, 8},
                            {me->ring->twice + first, LS_FLOAT32, 4}};
    ls_step step = {.dt = DT, .operands = operands, .flux = {areas, LS_FLOAT64, sizeof *areas}};
    ls_step_report report;
    me->outcome = ls_equation_step(equation, &step, &(ls_ranks){me, swap, add}, &report, message);
    CHECK(report.solve == 0, "an untimed step was timed");
    ls_equation_destroy(equation);
    ls_mesh_destroy(mesh);
    return NULL;
}

static double wave(int cell, double lag) {
    return cos(2 * M_PI * cell * WIDTH - lag);
}

static void run(ring *all, double first_value, ls_step_outcome expected) {
    member members[MOST_RANKS];
    pthread_t threads[MOST_RANKS];
    for (int i = 0; i < CELLS; i++) all->x[i] = i ? wave(i, 0) : first_value;
    pthread_barrier_init(&all->barrier, NULL, (unsigned)all->ranks);
    pthread_barrier_init(&halo_barrier, NULL, (unsigned)all->ranks - 1);
    for (int rank = 0; rank < all->ranks; rank++) {
        members[rank] = (member){.ring = all, .rank = rank, .solving = all->ranks - 1};
        pthread_create(&threads[rank], NULL, take_step, &members[rank]);
    }
    for (int rank = 0; rank < all->ranks; rank++) {
        pthread_join(threads[rank], NULL);
        CHECK(members[rank].outcome == expected, "rank %d: %d", rank, members[rank].outcome);
    }
    pthread_barrier_destroy(&all->barrier);
    pthread_barrier_destroy(&halo_barrier);
    for (int i = 1; expected && i < CELLS; i++)
        CHECK(all->x[i] == wave(i, 0) && all->twice[i] == 0, "a failed step changed cell %d", i);
}

int main(void) {
    for (int ranks = 2; ranks <= MOST_RANKS; ranks++)
        for (ls_advection advection = LS_UPWIND; advection <= LS_VAN_LEER; advection++) {
            ring all = {.ranks = ranks, .max_iterations = 1, .advection = advection};
            run(&all, NAN, LS_STEP_BAD_INPUT);
            run(&all, 2, LS_STEP_NOT_CONVERGED);
            all.max_iterations = 100;
            run(&all, 1, LS_STEP_DONE);
            /* Fourier's solution. Upwinding adds a diffusivity of half a cell's width. */
            double angle = 2 * M_PI * WIDTH, diffusivity = 2 + (advection == LS_UPWIND) * WIDTH / 2;
            double real = 1 + DT * diffusivity * pow(2 * sin(angle / 2) / WIDTH, 2);
            double imaginary = DT * sin(angle) / WIDTH;
            for (int i = 0; i < CELLS; i++) {
                double exact = wave(i, atan2(imaginary, real)) / hypot(real, imaginary);
                CHECK(fabs(all.x[i] - exact) < (advection == LS_VAN_LEER ? 1e-5 : 1e-10),
                      "cell %d is off by %g", i, all.x[i] - exact);
                CHECK(all.twice[i] == (float)(2 * all.x[i]), "cell %d", i);
            }
        }
    return 0;
}
