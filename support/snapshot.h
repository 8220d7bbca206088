/* Snapshots of large files. A mapping shows whatever is later written into its file, and raises SIGBUS past a
 * new end. A copy in memory is safe, but would stay beside the weights that are packed from it. A snapshot is
 * a copy on the disk that has no name, so nobody can write to it, and its pages can be dropped and read
 * again. */
#pragma once

#include <tracejit/context.h>

/* The threads that share the copying. Without `parallel_for` the caller does it all. */
typedef struct Copiers {
    int count;
    tj_parallel_for parallel_for;
    void *user;
} Copiers;

/* Maps a copy of the first `size` bytes of `source`, which was opened from `path`. It takes no room once it
 * is unmapped. NULL if no disk can take it, or if `source` has fewer bytes. */
void *snapshot_map(int source, const char *path, size_t size, Copiers copiers);
/* The same for bytes in memory. */
void *snapshot_map_memory(const void *bytes, size_t size);
