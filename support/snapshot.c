/* A snapshot is a clone beside its file where the file system can share blocks, which takes no time or room.
 * Otherwise it is a copy in the folder for temporary files. */
#include "support/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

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

static bool copy_bytes(int source, int copy, size_t size) {
    /* Reserving all blocks at once only makes the writes faster. */
    (void)fallocate(copy, 0, 0, (off_t)size);
    for (off_t done = 0; (size_t)done < size;) {
        ssize_t count = sendfile(copy, source, &done, size - (size_t)done);
        if (count == 0 || (count < 0 && errno != EINTR)) return false;
    }
    return true;
}

static int copy_into(const char *folder, int source, size_t size) {
    if (!has_room_on_disk(folder, size)) return -1;
    int copy = open_nameless(folder);
    if (copy < 0) copy = open_and_unlink(folder);
    return keep_if(copy >= 0 && copy_bytes(source, copy, size), copy);
}

int snapshot_take(int source, const char *path, size_t size) {
    /* A write past this limit would raise SIGXFSZ. */
    struct rlimit largest_file;
    if (getrlimit(RLIMIT_FSIZE, &largest_file) != 0 || size > largest_file.rlim_cur) return -1;
    int clone = clone_beside(source, path, size);
    if (clone >= 0) return clone;
    const char *chosen = secure_getenv("TMPDIR");
    if (chosen && *chosen) return copy_into(chosen, source, size);
    int copy = copy_into("/var/tmp", source, size);
    return copy >= 0 ? copy : copy_into("/tmp", source, size);
}
