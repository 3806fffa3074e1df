/* matrix_driver.py as a compiled solver. Usage: matrix_solver MOMENT CHOSEN_RANK */
#include <longship.h>

#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ROWS = 4096, HELD = -1 };
static char node[64];

static void note(const char *kind, const char *whose) {
    char name[128], draft[64];
    snprintf(name, sizeof name, "%s-%s", kind, whose);
    snprintf(draft, sizeof draft, ".draft-%d", (int)getpid());
    FILE *file = fopen(draft, "w");
    fprintf(file, "%d %s", (int)getpid(), node);
    fclose(file);
    rename(draft, name);
}

static void leave(int number) {
    (void)number;
    _exit(3);
}

static void check(longship_status status) {
    if (status) exit(10 + (int)status);
}

static void exchange(longship_binding *binding, double *x, int value) {
    for (int i = 0; i < ROWS; i++) x[i] = value;
    check(longship_exchange(binding, NULL, 0, 0));
}

int main(int count, char **words) {
    int rank, ranks;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const char *moment = words[1];
    int leads = rank % 2 == atoi(words[2]) % 2;
    char name[32];
    gethostname(node, sizeof node);
    signal(SIGRTMIN, leave);

    static double x[ROWS];
    snprintf(name, sizeof name, "field-%d", rank);
    int file = open(name, O_RDWR | O_CREAT, 0600);
    if (ftruncate(file, sizeof x)) return 2;
    double *y = mmap(NULL, sizeof x, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    note("rank", name + strlen("field-"));

    longship_ship *ship;
    check(longship_attach(rank, ranks, &ship));
    longship_field fields[] = {longship_doubles("x", x, ROWS, 1),
                               longship_doubles("y", y, ROWS, 1)};
    longship_binding *binding;
    check(longship_bind(ship, "closure", fields, 2, &binding));
    for (int step = 1; step < 4; step++) exchange(binding, x, step);
    MPI_Barrier(MPI_COMM_WORLD);

    int is_shutdown = !strcmp(moment, "shutdown");
    if (leads && !strcmp(moment, "evaluation")) exchange(binding, x, HELD);
    if (leads && is_shutdown) check(longship_detach(ship));
    if (is_shutdown ? !leads : leads) {
        note("there", node);
        for (;;) pause();
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
