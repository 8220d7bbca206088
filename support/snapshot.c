/* A snapshot is a clone beside its file where the file system can share blocks, which takes no time or room.
 * Otherwise it is a copy in the folder for temporary files. A file takes one writer at a time, so each thread
 * copies a piece into a file of its own, and the pieces are mapped side by side. */
#include "support/snapshot.h"

#include "support/integers.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { PIECE_ALIGNMENT = 1 << 20 /* a multiple of any page size */, MOST_PIECES = 8 };

typedef struct Snapshot {
    int source;
    char *bytes;
    size_t size, piece_size;
    const char *memory; /* what is copied, if there is no source file */
    const char *folder;
    atomic_bool has_failed;
} Snapshot;

static int keep_if(bool is_whole, int descriptor) {
    if (is_whole) return descriptor;
    if (descriptor >= 0) close(descriptor);
    return -1;
}

static int open_nameless(const char *folder) {
    return open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
}

static int clone_beside(int source, const char *path, size_t size) {
    char folder[PATH_MAX];
    char *slash = realpath(path, folder) ? strrchr(folder, '/') : NULL;
    if (!slash) return -1;
    slash[1] = '\0';
    int clone = open_nameless(folder);
    struct stat status;
    return keep_if(clone >= 0 && ioctl(clone, FICLONE, source) == 0 && fstat(clone, &status) == 0 &&
                       (size_t)status.st_size >= size,
                   clone);
}

/* A folder in memory would only hide the copy from the caller's allocator. Half of the free room is left to
 * others. */
static bool has_room_on_disk(const char *folder, size_t size) {
    struct statfs disk;
    return statfs(folder, &disk) == 0 && disk.f_type != TMPFS_MAGIC && disk.f_type != RAMFS_MAGIC &&
           disk.f_bsize > 0 && size / (size_t)disk.f_bsize < disk.f_bavail / 2;
}

/* For file systems without O_TMPFILE, such as those of many containers. */
static int open_and_unlink(const char *folder) {
    char name[PATH_MAX];
    if (snprintf(name, sizeof name, "%s/tracejit-XXXXXX", folder) >= (int)sizeof name) return -1;
    int descriptor = mkostemp(name, O_CLOEXEC);
    return keep_if(descriptor >= 0 && unlink(name) == 0, descriptor);
}

static bool copy_bytes(int source, size_t start, int copy, size_t size) {
    /* Reserving all blocks at once only makes the writes faster. */
    (void)fallocate(copy, 0, 0, (off_t)size);
    for (off_t next = (off_t)start, end = (off_t)(start + size); next < end;) {
        ssize_t count = sendfile(copy, source, &next, (size_t)(end - next));
        if (count == 0 || (count < 0 && errno != EINTR)) return false;
    }
    return true;
}

static bool write_bytes(const char *bytes, int copy, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(copy, bytes + done, size - done);
        if (count == 0 || (count < 0 && errno != EINTR)) return false;
        if (count > 0) done += (size_t)count;
    }
    return true;
}

static bool fill_piece(const Snapshot *snapshot, size_t start, int copy, size_t size) {
    return snapshot->memory ? write_bytes(snapshot->memory + start, copy, size)
                            : copy_bytes(snapshot->source, start, copy, size);
}

static bool map_and_close(int descriptor, char *address, size_t size) {
    if (descriptor < 0) return false;
    bool is_mapped = mmap(address, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, descriptor, 0) != MAP_FAILED;
    close(descriptor);
    return is_mapped;
}

static void copy_piece(void *job, int index) {
    Snapshot *snapshot = job;
    size_t start = (size_t)index * snapshot->piece_size;
    size_t size = (size_t)min_int((int64_t)snapshot->piece_size, (int64_t)(snapshot->size - start));
    int copy = open_nameless(snapshot->folder);
    if (copy < 0) copy = open_and_unlink(snapshot->folder);
    copy = keep_if(copy >= 0 && fill_piece(snapshot, start, copy, size), copy);
    if (!map_and_close(copy, snapshot->bytes + start, size)) snapshot->has_failed = true;
}

static bool copy_into(Snapshot *snapshot, const char *folder, Copiers copiers) {
    if (!has_room_on_disk(folder, snapshot->size)) return false;
    int64_t size = (int64_t)snapshot->size;
    int64_t threads = copiers.parallel_for ? min_int(copiers.count, MOST_PIECES) : 1;
    int64_t piece_size = round_up(ceil_div(size, threads), PIECE_ALIGNMENT);
    snapshot->piece_size = (size_t)piece_size;
    snapshot->folder = folder;
    snapshot->has_failed = false;
    if (copiers.parallel_for && piece_size < size)
        copiers.parallel_for(copiers.user, copy_piece, snapshot, (int)ceil_div(size, piece_size));
    else
        copy_piece(snapshot, 0);
    return !snapshot->has_failed;
}

static bool clone_or_copy(Snapshot *snapshot, const char *path, Copiers copiers) {
    if (path &&
        map_and_close(clone_beside(snapshot->source, path, snapshot->size), snapshot->bytes, snapshot->size))
        return true;
    const char *chosen = secure_getenv("TMPDIR");
    if (chosen && *chosen) return copy_into(snapshot, chosen, copiers);
    return copy_into(snapshot, "/var/tmp", copiers) || copy_into(snapshot, "/tmp", copiers);
}

static void *take_snapshot(Snapshot *snapshot, const char *path, Copiers copiers) {
    size_t size = snapshot->size;
    /* A write past this limit would raise SIGXFSZ. */
    struct rlimit largest_file;
    if (getrlimit(RLIMIT_FSIZE, &largest_file) != 0 || size > largest_file.rlim_cur) return NULL;
    void *bytes = snapshot->bytes = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED) return NULL;
    if (clone_or_copy(snapshot, path, copiers)) return bytes;
    munmap(bytes, size);
    return NULL;
}

void *snapshot_map(int source, const char *path, size_t size, Copiers copiers) {
    return take_snapshot(&(Snapshot){source, .size = size}, path, copiers);
}

void *snapshot_map_memory(const void *bytes, size_t size) {
    return take_snapshot(&(Snapshot){-1, .size = size, .memory = bytes}, NULL, (Copiers){0});
}
