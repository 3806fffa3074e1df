#include "client/evidence.h"

#include <stdlib.h>
#include <string.h>

void ls_evidence_free(ls_evidence *evidence) {
    free(evidence->cells);
    free(evidence->inputs);
    *evidence = (ls_evidence){0};
}

static double *copy_field(const ls_transfer *transfer, uint32_t index, ls_rows rows,
                          bool from_payload, double *out) {
    const ls_field *field = &transfer->binding->port->fields[index];
    ls_view view = from_payload ? ls_packed_view(transfer, field) : transfer->binding->views[index];
    for (int64_t done = 0; done < rows.count; done += field->block_rows) {
        int64_t count =
            rows.count - done < field->block_rows ? rows.count - done : field->block_rows;
        ls_rows block = {from_payload ? NULL : rows.cells, rows.first + done, count};
        const double *values = ls_load(&view, block, transfer->block);
        if (from_payload) values = ls_unscale(field, values, transfer->block, count * field->width);
        memcpy(out, values, (size_t)(count * field->width) * sizeof *out);
        out += count * field->width;
    }
    return out;
}

void ls_evidence_gather(ls_evidence *evidence, const ls_transfer *transfer, bool from_payload) {
    const ls_port *port = transfer->binding->port;
    size_t row_bytes = 0;
    for (uint32_t i = 0; i < port->spec.input_count; i++)
        row_bytes += port->fields[i].width * sizeof(double);
    int64_t all = transfer->rows.count;
    int64_t count = (int64_t)(port->spec.evidence_bytes / (row_bytes + sizeof(int64_t)));
    if (count > all) count = all;
    if (!count) return;
    int64_t first = transfer->culprit - count / 2;
    first = first < 0 ? 0 : first > all - count ? all - count : first;

    *evidence = (ls_evidence){transfer->identity, count, malloc((size_t)count * sizeof(int64_t)),
                              malloc((size_t)count * row_bytes)};
    if (!evidence->cells || !evidence->inputs) return ls_evidence_free(evidence);
    ls_rows rows = {transfer->rows.cells, first, count};
    for (int64_t row = 0; row < count; row++) evidence->cells[row] = ls_cell(rows, row);
    double *out = evidence->inputs;
    for (uint32_t i = 0; i < port->spec.input_count; i++)
        out = copy_field(transfer, i, rows, from_payload, out);
}
