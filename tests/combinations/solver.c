/* Runs the cases that solvers.py has written to the files `cases` and `before`. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <longship.h>

enum { MOST_ARRAYS = 12, LONGEST_NAME = 256, BAD_FILE = 9 };

static FILE *cases, *before, *after;

static void read_word(char *word) {
    if (fscanf(cases, "%255s", word) != 1) exit(BAD_FILE);
}

static int64_t number(void) {
    int64_t value;
    if (fscanf(cases, "%" SCNd64, &value) != 1) exit(BAD_FILE);
    return value;
}

static longship_array read_array(char *name, char *block) {
    longship_array array = {.name = name};
    read_word(name);
    array.dtype = (longship_dtype)number();
    number(); /* what is skipped describes the larger array, which only Fortran needs */
    array.data = block + number();
    array.rank = (int32_t)number();
    int cell_rank = (int)number(), are_first = 1;
    for (int axis = 0; axis < array.rank; axis++) {
        number(), number();
        array.shape[axis] = number();
        number();
        array.strides[axis] = number();
    }
    int32_t axes[LONGSHIP_MAX_AXES];
    for (int i = 0; i < cell_rank; i++) are_first &= (axes[i] = (int32_t)number()) == i;
    if (are_first) return array;
    array.cell_rank = cell_rank;
    memcpy(array.cell_axes, axes, cell_rank * sizeof *axes);
    return array;
}

static void load(char *block, size_t size) {
    if (fread(block, 1, size, before) != size) exit(BAD_FILE);
}

static void report(longship_status status) {
    printf("%d %s|\n", status, status ? longship_message() : "");
}

static void check(longship_status status) {
    if (status == LONGSHIP_OK) return;
    fprintf(stderr, "%s\n", longship_message());
    exit(status);
}

static void solve(longship_ship *ship) {
    char programme[LONGEST_NAME], file[LONGEST_NAME], names[MOST_ARRAYS][LONGEST_NAME];
    read_word(programme);
    size_t size = (size_t)number();
    int count = (int)number(), submits = (int)number();
    read_word(file);
    char *block = malloc(size);
    longship_array arrays[MOST_ARRAYS], *active = NULL, *cells = NULL;
    for (int i = 0; i < count; i++) {
        arrays[i] = read_array(names[i], block);
        if (!strcmp(names[i], "mask") || !strcmp(names[i], "list")) active = &arrays[i];
        if (!strcmp(names[i], "status")) cells = &arrays[i];
    }
    longship_binding *binding;
    longship_status bound = longship_bind_arrays(ship, programme, arrays, count, &binding);
    for (int step = 0; step < 2; step++) {
        if (step) report(strcmp(file, "-") ? longship_update(ship, programme, file) : LONGSHIP_OK);
        load(block, size);
        longship_status status = bound;
        if (!status && submits) status = longship_submit_with(binding, active, cells, 0, step);
        load(block, size);
        if (!status && submits)
            status = longship_wait(binding);
        else if (!status)
            status = longship_exchange_with(binding, active, cells, 0, step);
        report(status);
        fwrite(block, 1, size, after);
    }
    int64_t version;
    check(longship_version(ship, programme, &version));
    printf("%" PRId64 " |\n", version);
    longship_unbind(binding);
    free(block);
}

int main(void) {
    cases = fopen("cases", "r"), before = fopen("before", "rb"), after = fopen("after", "wb");
    longship_ship *ship;
    check(longship_attach(0, 1, &ship));
    for (int64_t left = number(); left; left--) solve(ship);
    check(longship_detach(ship));
    return fclose(after);
}
