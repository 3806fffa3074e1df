/* One side's mapping of a connection's payload. */
#ifndef LS_PAYLOAD_H
#define LS_PAYLOAD_H

#include "common/wire.h"

#include <fcntl.h>
#include <sys/mman.h>

typedef struct {
    char *data;
    uint64_t bytes;
} ls_mapping;

static inline void ls_unmap_payload(ls_mapping *mapping) {
    if (mapping->data) munmap(mapping->data, mapping->bytes);
    *mapping = (ls_mapping){0};
}

static inline bool ls_map_payload(ls_mapping *mapping, int memfd, uint64_t bytes) {
    ls_unmap_payload(mapping);
    void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, LS_PAYLOAD_OFFSET);
    if (data == MAP_FAILED) return false;
    *mapping = (ls_mapping){data, bytes};
    return true;
}

/* Gives the pages of the first `bytes` back to the system. The file keeps its size. */
static inline void ls_free_pages(int memfd, uint64_t bytes) {
    if (bytes)
        (void)!fallocate(memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, LS_PAYLOAD_OFFSET,
                         (off_t)bytes);
}

static inline uint64_t ls_whole_pages(uint64_t bytes) {
    return (bytes + LS_PAYLOAD_OFFSET - 1) / LS_PAYLOAD_OFFSET * LS_PAYLOAD_OFFSET;
}

#endif
