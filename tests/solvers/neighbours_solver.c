/* Prints what test_blocks_and_graphs.py compares with NumPy. */
#include <longship.h>

#include <math.h>
#include <stdio.h>

enum { NX = 5, NY = 7 };

int main(void) {
    longship_ship *ship;
    longship_binding *binding;
    static double q[2][NX][NY];
    static float r[NX][NY];
    if (longship_attach(0, 1, &ship)) return 1;
    printf("traits %d %d %s %s\n", longship_halo(ship, "stencil"), longship_halo(ship, "graph"),
           longship_length_name(ship, "graph", "jump"),
           longship_length_name(ship, "graph", "x") ? "?" : "");

    for (int c = 0; c < 2; c++)
        for (int i = 0; i < NX; i++)
            for (int j = 0; j < NY; j++) q[c][i][j] = (i * i + 3 * j * j + 5 * c + i * j) % 11;
    longship_array arrays[] = {
        longship_whole_array("q", q, LONGSHIP_FLOAT64, 3, (int64_t[]){2, NX, NY}),
        longship_whole_array("r", r, LONGSHIP_FLOAT32, 2, (int64_t[]){NX, NY})};
    arrays[0].cell_rank = 2, arrays[0].cell_axes[0] = 1, arrays[0].cell_axes[1] = 2;
    if (longship_bind_arrays(ship, "stencil", arrays, 2, &binding)) return 2;
    if (longship_submit(binding, NULL, 0, 0) || longship_wait(binding)) return 3;
    printf("r");
    for (int i = 0; i < NX; i++)
        for (int j = 0; j < NY; j++) printf(" %g", r[i][j]);
    q[1][0][6] = NAN;
    if (longship_exchange(binding, NULL, 0, 1) != LONGSHIP_FIELD_ERROR) return 4;
    printf("\nghost %s\n", longship_message());

    double x[] = {1, 10, 100, 1000}, jump[3];
    int32_t edges[3][2] = {{0, 1}, {3, 1}, {2, 0}};
    longship_field fields[] = {longship_doubles("x", x, 4, 1),
                               {"edges", edges, LONGSHIP_INT32, 3, 2, 8, 4},
                               longship_doubles("jump", jump, 3, 1)};
    if (longship_bind(ship, "graph", fields, 3, &binding)) return 5;
    if (longship_exchange(binding, NULL, 0, 0)) return 6;
    printf("jump %g %g %g\n", jump[0], jump[1], jump[2]);
    return longship_detach(ship);
}
