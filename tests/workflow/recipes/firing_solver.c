/* A coupled solver whose ranks all tell their recipe what the model has answered. */
#include <locale.h>
#include <longship.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>

static int rank;

static void fire(const char *event, const char *name, double step, double peak, const char *id) {
    const char *names[] = {"step", name};
    longship_answer answer;
    char told[9000];
    if (longship_fire(event, names, (double[]){step, peak}, 2, id, &answer))
        snprintf(told, sizeof told, "%s", longship_message());
    else
        snprintf(told, sizeof told, "answer %d", answer);
    FILE *file = fopen(rank ? "rank1" : "rank0", "a");
    fprintf(file, "%s\n", told);
    fclose(file);
}

int main(void) {
    double x = 1, y = 0;
    longship_field fields[] = {longship_doubles("x", &x, 1, 1), longship_doubles("y", &y, 1, 1)};
    longship_ship *ship;
    longship_binding *third;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    setlocale(LC_ALL, "");
    if (longship_attach(rank, 2, &ship) || longship_bind(ship, "third", fields, 2, &third) ||
        longship_exchange(third, NULL, 0, 0))
        return 1;
    fire("hot", "peak", 0, y, NULL);
    fire("hot", "peak", 1, -INFINITY, NULL);
    fire("hot", "peak", 2, NAN, NULL);
    fire("hot", "peak", 3, 2400, "\"3\\\n");
    MPI_Barrier(MPI_COMM_WORLD);
    fire("hot", "peak", 4, 0, NULL);
    fire("hot", "peak", 4.5, 0, NULL);
    fire("hot", "step", 5, 0, NULL);
    fire("h\"öt\\", "peak", 6, 0, NULL);
    MPI_Finalize();
    return longship_detach(ship);
}
