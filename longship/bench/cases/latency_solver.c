/* A solver that times small exchanges, in turns with a bare server: a child that gets the same rows
 * through shared memory, computes the same product and checks nothing. It waits as Longship does,
 * by spinning if each side has a CPU, and otherwise on a futex.
 *
 * latency_solver ROUNDS CALLS ROWS WIDTH reads the rows and then the weights from the file `x`. It
 * writes both answers to `y`, and the time of every call to `seconds`, as
 * [round][contestant][call]. All three hold float64.
 */
#define _GNU_SOURCE
#include <longship.h>

#include <err.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PARENT, CHILD };

typedef struct {
    atomic_uint turn, spins; /* the second is set for the length of the server's turn */
    _Alignas(64) double values[];
} mailbox;

static void pass_to(mailbox *box, unsigned side, int wakes) {
    box->turn = side;
    if (wakes) syscall(SYS_futex, &box->turn, FUTEX_WAKE, 1, NULL, NULL, 0);
}

static void wait_for(mailbox *box, unsigned side) {
    while (box->turn != side)
        if (!box->spins) syscall(SYS_futex, &box->turn, FUTEX_WAIT, !side, NULL, NULL, 0);
}

/* To the first or the last of those CPUs. */
static void pin(const cpu_set_t *allowed, unsigned side) {
    cpu_set_t one;
    CPU_ZERO(&one);
    for (int i = 0; !CPU_COUNT(&one); i++) {
        int cpu = side == PARENT ? i : CPU_SETSIZE - 1 - i;
        if (CPU_ISSET(cpu, allowed)) CPU_SET(cpu, &one);
    }
    sched_setaffinity(0, sizeof one, &one);
}

static pid_t start_server(mailbox *box, const cpu_set_t *cpus, const double *weights, size_t rows,
                          size_t width) {
    pid_t parent = getpid(), child = fork();
    if (child < 0) err(1, "fork");
    if (child) return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    for (pin(cpus, CHILD);; pass_to(box, PARENT, !box->spins)) {
        wait_for(box, CHILD);
        for (size_t row = 0; row < rows; row++) {
            double sum = 0;
            for (size_t i = 0; i < width; i++) sum += box->values[row * width + i] * weights[i];
            box->values[rows * width + row] = sum;
        }
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void check(longship_status status) {
    if (status) errx(1, "%s", longship_message());
}

static void save(const char *name, const double *values, size_t count) {
    FILE *file = fopen(name, "wb");
    if (!file || fwrite(values, sizeof *values, count, file) != count || fclose(file))
        err(1, "%s", name);
}

int main(int count, char **words) {
    if (count != 5) errx(2, "usage: latency_solver ROUNDS CALLS ROWS WIDTH");
    size_t rounds = atol(words[1]), calls = atol(words[2]);
    size_t rows = atol(words[3]), width = atol(words[4]);
    double x[(rows + 1) * width], y[2 * rows],
        *seconds = calloc(2 * rounds * calls, sizeof *seconds);
    mailbox *box = mmap(NULL, sizeof *box + sizeof x + sizeof y, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!seconds || box == MAP_FAILED) err(1, "memory");
    FILE *inputs = fopen("x", "rb");
    if (!inputs || fread(x, sizeof x, 1, inputs) != 1 || fclose(inputs)) err(1, "x");

    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    int spins = CPU_COUNT(&cpus) > 1;
    pid_t server = start_server(box, &cpus, x + rows * width, rows, width);
    longship_ship *ship;
    longship_binding *binding;
    longship_field fields[] = {longship_doubles("x", x, rows, width),
                               longship_doubles("y", y, rows, 1)};
    check(longship_attach(0, 1, &ship));
    check(longship_bind(ship, "bench", fields, 2, &binding));

    double *next = seconds;
    for (size_t round = 0; round < rounds; round++) {
        for (size_t call = 0; call < calls; call++) {
            double start = now();
            check(longship_exchange(binding, NULL, 0, round));
            *next++ = now() - start;
        }
        pin(&cpus, PARENT);
        box->spins = spins;
        for (size_t call = 0; call < calls; call++) {
            double start = now();
            memcpy(box->values, x, rows * width * sizeof *x);
            pass_to(box, CHILD, !spins || !call);
            wait_for(box, PARENT);
            memcpy(y + rows, box->values + rows * width, rows * sizeof *y);
            *next++ = now() - start;
        }
        box->spins = 0;
        sched_setaffinity(0, sizeof cpus, &cpus);
    }

    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    save("y", y, 2 * rows);
    save("seconds", seconds, 2 * rounds * calls);
    free(seconds);
    check(longship_detach(ship));
    return 0;
}
