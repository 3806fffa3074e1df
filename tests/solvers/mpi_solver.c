/* An MPI solver whose last rank goes wrong, while the others wait for it. Usage: mpi_solver FAULT
 */
#include <longship.h>

#include <math.h>
#include <mpi.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    int rank, ranks;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const char *fault = rank == ranks - 1 ? words[1] : "";

    longship_ship *ship;
    longship_binding *binding;
    double x = strcmp(fault, "bad-input") ? 1 : NAN, y;
    longship_field fields[] = {longship_doubles("x", &x, 1, 1), longship_doubles("y", &y, 1, 1)};
    if (!strcmp(fault, "vanish")) return 0;
    if (longship_attach(rank, ranks, &ship) || longship_bind(ship, "same", fields, 2, &binding) ||
        longship_exchange(binding, NULL, 0, 0) || !strcmp(fault, "abort")) {
        MPI_Abort(MPI_COMM_WORLD, 7);
        pause(); /* MPICH's may return before the launcher has acted */
    }
    if (!strcmp(fault, "killed")) raise(SIGKILL);
    MPI_Barrier(MPI_COMM_WORLD);
    longship_detach(ship);
    return MPI_Finalize();
}
