/* Heat flows along a rod, whose conductivity comes from a programme.
 *
 *     python jobs/07_heat.py
 *     mpicc -O2 jobs/07_heat.c -o heat $(longship config --cflags --libs)
 *     longship run -n 2 --programme conductivity.h5 -- ./heat 2000 rod.txt
 *
 * The arguments are the last step and a file. The solver goes on from that file if it exists, and
 * writes it at the last step or at a stop request: the step's number, then each cell's temperature.
 */
#include <longship.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { CELLS = 250 };
static const double DT = 0.4; /* with cells of unit width */

static longship_ship *ship;

/* With a NULL `cause`, it is that of the call that has just failed. */
static void give_up(const char *cause) {
    fprintf(stderr, "heat: %s\n", cause ? cause : longship_message());
    longship_fail(ship, cause);
    exit(1);
}

static void check(longship_status status) {
    if (status != LONGSHIP_OK) give_up(NULL);
}

static long read_rod(const char *path, double *rod) {
    long step = 0;
    for (int i = 0; i < CELLS; i++) rod[i] = i % 50 / 100.0; /* a saw, unless there is a file */
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    int numbers = fscanf(file, "%ld", &step);
    for (int i = 0; i < CELLS; i++) numbers += fscanf(file, "%lf", &rod[i]);
    if (numbers != 1 + CELLS) give_up("the file holds no rod. Name another");
    fclose(file);
    return step;
}

/* The old file stays until the new one is whole. */
static void write_rod(const char *path, long step, const double *rod) {
    char draft[FILENAME_MAX];
    snprintf(draft, sizeof draft, "%s.new", path);
    FILE *file = fopen(draft, "w");
    if (!file) give_up("the rod's file cannot be made. Check its folder");
    fprintf(file, "%ld\n", step);
    for (int i = 0; i < CELLS; i++) fprintf(file, "%.17g\n", rod[i]);
    if (fclose(file) || rename(draft, path)) give_up("the rod's file cannot be written");
}

/* `values` has `n` cells from 1, between two ghosts. At an end of the rod a ghost is a copy. */
static void fill_ghosts(double *values, int n, int left, int right) {
    values[0] = values[1];
    values[n + 1] = values[n];
    MPI_Sendrecv(&values[n], 1, MPI_DOUBLE, right, 0, &values[0], 1, MPI_DOUBLE, left, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(&values[1], 1, MPI_DOUBLE, left, 0, &values[n + 1], 1, MPI_DOUBLE, right, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void conduct(double *T, double *k, int n, int rank, int ranks) {
    int left = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int right = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
    fill_ghosts(T, n, left, right);
    fill_ghosts(k, n, left, right);
    if (rank == 0) T[0] = k[0] = 1; /* the hot wall. The far end is insulated */
    double flux[CELLS + 1];
    for (int i = 0; i <= n; i++) flux[i] = (k[i] + k[i + 1]) / 2 * (T[i] - T[i + 1]);
    for (int i = 1; i <= n; i++) T[i] += DT * (flux[i - 1] - flux[i]);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    check(longship_attach(rank, ranks, &ship));

    long last = argc == 3 ? atol(argv[1]) : 0;
    if (last < 1 || ranks > CELLS) give_up("usage: heat LAST_STEP FILE, on at most 250 ranks");
    int counts[CELLS], firsts[CELLS];
    for (int r = 0; r < ranks; r++) {
        firsts[r] = CELLS * r / ranks;
        counts[r] = CELLS * (r + 1) / ranks - firsts[r];
    }
    int n = counts[rank];
    double rod[CELLS] = {0}, T[CELLS + 2], k[CELLS + 2];
    long step = rank == 0 ? read_rod(argv[2], rod) : 0;
    MPI_Bcast(&step, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    MPI_Scatterv(rod, counts, firsts, MPI_DOUBLE, &T[1], n, MPI_DOUBLE, 0, MPI_COMM_WORLD);

    longship_field fields[] = {longship_doubles("T", &T[1], n, 1),
                               longship_doubles("k", &k[1], n, 1)};
    longship_binding *conductivity;
    check(longship_bind(ship, "conductivity", fields, 2, &conductivity));

    if (rank == 0) printf("from step %ld, on %d ranks\n", step, ranks), fflush(stdout);
    for (int stop = 0; step < last && !stop; step++) {
        check(longship_exchange(conductivity, NULL, DT * (double)step, step));
        conduct(T, k, n, rank, ranks);
        check(longship_stop_requested(ship, &stop));
    }

    MPI_Gatherv(&T[1], n, MPI_DOUBLE, rod, counts, firsts, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        write_rod(argv[2], step, rod);
        printf("T = %.6f in cell 10, at step %ld\n", rod[10], step);
    }
    longship_status status = longship_detach(ship);
    ship = NULL;
    check(status);
    MPI_Finalize();
    return 0;
}
