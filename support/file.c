/* Reading and replacing files with POSIX calls. */
#include "support/file.h"

#include "support/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    BLOB_ALIGNMENT = 64,
    SMALLEST_SNAPSHOT = 1 << 20,
    SMALLEST_ON_DISK = 1 << 15,
    MOST_PIPED_BYTES = 1 << 30,
    MOST_NAME_TRIES = 1000,
};

static bool fail_with_errno(Env *env, const char *path, const char *action) {
    char reason[128];
    return env_fail(env, TJ_ERROR_IO, "%s: cannot %s: %s", path, action,
                    strerror_r(errno, reason, sizeof reason));
}

static void destroy_blob(Shared *shared) {
    Blob *blob = (Blob *)shared;
    tj_allocator allocator = blob->allocator;
    if (blob->mapped)
        munmap((void *)blob->bytes, blob->size);
    else
        allocator_release(&allocator, (void *)blob->bytes);
    allocator_release(&allocator, blob);
}

static Blob *new_blob(Env *env) {
    Blob *blob = ENV_NEW(env, Blob, 1);
    if (!blob) return NULL;
    shared_init(&blob->shared, destroy_blob);
    blob->allocator = env->allocator;
    return blob;
}

void blob_release(Blob *blob) {
    if (blob) shared_release(&blob->shared);
}

Blob *as_mapped_blob(Shared *owner) {
    return owner && owner->destroy == destroy_blob && ((Blob *)owner)->mapped ? (Blob *)owner : NULL;
}

void blob_drop_pages(Shared *owner, const void *bytes, size_t size) {
    if (!as_mapped_blob(owner)) return;
    size_t into_page = (uintptr_t)bytes % (uintptr_t)sysconf(_SC_PAGESIZE);
    (void)madvise((char *)bytes - into_page, into_page + size, MADV_DONTNEED);
}

static Blob *allocate_blob(Env *env, size_t size) {
    Blob *blob = new_blob(env);
    if (!blob) return NULL;
    blob->size = size;
    blob->bytes = env_alloc_aligned(env, size, BLOB_ALIGNMENT);
    if (blob->bytes) return blob;
    blob_release(blob);
    return NULL;
}

Blob *blob_copy(Env *env, const void *bytes, size_t size) {
    Blob *blob = allocate_blob(env, size);
    if (blob && size) memcpy((void *)blob->bytes, bytes, size);
    return blob;
}

/* Takes the mapping over. */
static Blob *mapped_blob(Env *env, void *bytes, size_t size) {
    Blob *blob = new_blob(env);
    if (!blob) {
        munmap(bytes, size);
        return NULL;
    }
    blob->bytes = bytes;
    blob->size = size;
    blob->mapped = true;
    return blob;
}

Blob *blob_on_disk(Env *env, const void *bytes, size_t size) {
    void *snapshot = size >= SMALLEST_ON_DISK ? snapshot_map_memory(bytes, size) : NULL;
    return snapshot ? mapped_blob(env, snapshot, size) : NULL;
}

static Blob *map_file(Env *env, const char *path, int descriptor, size_t size) {
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes != MAP_FAILED) return mapped_blob(env, bytes, size);
    fail_with_errno(env, path, "read");
    return NULL;
}

/* The blob is shorter if the file ends early, as those of /sys do. */
static Blob *read_file(Env *env, const char *path, int descriptor, size_t size) {
    Blob *blob = allocate_blob(env, size);
    if (!blob) return NULL;
    for (size_t done = 0; done < blob->size;) {
        ssize_t count = pread(descriptor, (uint8_t *)blob->bytes + done, size - done, (off_t)done);
        if (count < 0 && errno != EINTR) {
            fail_with_errno(env, path, "read");
            blob_release(blob);
            return NULL;
        }
        if (count == 0) blob->size = done;
        if (count > 0) done += (size_t)count;
    }
    return blob;
}

/* A file that has only been renamed or replaced still has its contents, so its ctime does not count. */
static bool was_written_since(int descriptor, const struct stat *before) {
    struct stat now;
    return fstat(descriptor, &now) != 0 || now.st_size != before->st_size ||
           now.st_mtim.tv_sec != before->st_mtim.tv_sec || now.st_mtim.tv_nsec != before->st_mtim.tv_nsec;
}

static Blob *copy_file(Env *env, const char *path, int descriptor, const struct stat *status, size_t most,
                       Copiers copiers) {
    size_t size = (size_t)status->st_size < most ? (size_t)status->st_size : most;
    void *snapshot = size >= SMALLEST_SNAPSHOT ? snapshot_map(descriptor, path, size, copiers) : NULL;
    Blob *blob = snapshot ? mapped_blob(env, snapshot, size) : read_file(env, path, descriptor, size);
    if (!blob || !was_written_since(descriptor, status)) return blob;
    env_fail(env, TJ_ERROR_IO, "%s: it was written to while it was being read", path);
    blob_release(blob);
    return NULL;
}

static Blob *read_stream(Env *env, const char *path, int descriptor, size_t most) {
    Text text = {.env = env};
    char piece[1 << 14];
    for (ssize_t count = 1; count != 0 && text.length < most && !env_failed(env);) {
        count = read(descriptor, piece, sizeof piece);
        if (count < 0 && errno != EINTR) fail_with_errno(env, path, "read");
        if (count > 0) text_append(&text, piece, (size_t)count);
        if (text.length > MOST_PIPED_BYTES)
            env_fail(env, TJ_ERROR_LIMIT, "%s: a pipe may carry at most 1 GiB; use a file", path);
    }
    Blob *blob = env_failed(env) ? NULL : blob_copy(env, text.bytes, text.length < most ? text.length : most);
    text_free(&text);
    return blob;
}

static Blob *open_blob(Env *env, const char *path, size_t most, FileAccess access) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        fail_with_errno(env, path, "open");
        return NULL;
    }
    struct stat status;
    Blob *blob = NULL;
    if (fstat(descriptor, &status) != 0)
        fail_with_errno(env, path, "read");
    else if (!S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode))
        env_fail(env, TJ_ERROR_IO, "%s: is a %s, not a file", path,
                 S_ISDIR(status.st_mode) ? "folder" : "device");
    else if (S_ISFIFO(status.st_mode) || status.st_size == 0)
        blob = read_stream(env, path, descriptor, most);
    else if (access.in_place)
        blob = map_file(env, path, descriptor, (size_t)status.st_size);
    else
        blob = copy_file(env, path, descriptor, &status, most, access.copiers);
    close(descriptor);
    if (blob) blob->access = access;
    return blob;
}

Blob *blob_open(Env *env, const char *path) {
    return open_blob(env, path, SIZE_MAX, (FileAccess){0});
}

Blob *blob_open_with(Env *env, const char *path, FileAccess access) {
    return open_blob(env, path, SIZE_MAX, access);
}

Blob *blob_open_start(Env *env, const char *path, size_t most) {
    return open_blob(env, path, most, (FileAccess){0});
}

static int create_temporary(FileWriter *writer, size_t room) {
    for (int attempt = 0; attempt < MOST_NAME_TRIES; attempt++) {
        const char *slash = strrchr(writer->path, '/');
        int folder_length = slash ? (int)(slash + 1 - writer->path) : 0;
        (void)snprintf(writer->temporary_path, room, "%.*s.tracejit-%ld-%d.tmp", folder_length, writer->path,
                       (long)getpid(), attempt);
        int descriptor = open(writer->temporary_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor >= 0 || errno != EEXIST) return descriptor;
    }
    return -1;
}

bool file_begin(FileWriter *writer, Env *env, const char *path) {
    *writer = (FileWriter){.env = env};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return env_fail(env, TJ_ERROR_IO, "%s: cannot write: it is not a regular file", path);
    if (exists && access(path, W_OK) != 0) return fail_with_errno(env, path, "write");

    /* Renaming onto a link would replace the link, and leave the file that it names stale. */
    char resolved[PATH_MAX];
    const char *target = exists && realpath(path, resolved) ? resolved : path;
    struct stat link;
    if (exists && lstat(target, &link) == 0 && S_ISLNK(link.st_mode))
        return env_fail(env, TJ_ERROR_IO, "%s: cannot write: it is a link to a file without a name", path);
    size_t room = strlen(target) + 64;
    writer->path = env_alloc(env, 2, room);
    if (!writer->path) return false;
    memcpy(writer->path, target, strlen(target) + 1);
    writer->temporary_path = writer->path + room;

    int descriptor = create_temporary(writer, room);
    if (descriptor >= 0 && exists) (void)fchmod(descriptor, old.st_mode & 0777);
    writer->stream = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
    if (writer->stream) return true;
    fail_with_errno(env, path, "write");
    if (descriptor >= 0) {
        close(descriptor);
        unlink(writer->temporary_path);
    }
    env_free(env, writer->path);
    return false;
}

bool file_write(FileWriter *writer, const void *bytes, size_t size) {
    if (env_failed(writer->env)) return false;
    if (size && fwrite(bytes, 1, size, writer->stream) != size)
        return fail_with_errno(writer->env, writer->path, "write");
    writer->size += size;
    return true;
}

bool file_pad(FileWriter *writer, size_t alignment) {
    static const char zeros[256];
    for (size_t left = (alignment - writer->size % alignment) % alignment, piece; left; left -= piece) {
        piece = left < sizeof zeros ? left : sizeof zeros;
        if (!file_write(writer, zeros, piece)) return false;
    }
    return true;
}

bool file_sync(FileWriter *writer) {
    if (env_failed(writer->env)) return false;
    return (fflush(writer->stream) == 0 && (writer->disposable || fsync(fileno(writer->stream)) == 0)) ||
           fail_with_errno(writer->env, writer->path, "write");
}

bool file_commit(FileWriter *writer) {
    Env *env = writer->env;
    bool whole = file_sync(writer);
    if (fclose(writer->stream) != 0 || (whole && rename(writer->temporary_path, writer->path) != 0))
        whole = fail_with_errno(env, writer->path, "write");
    if (!whole) unlink(writer->temporary_path);
    env_free(env, writer->path);
    return whole;
}

bool file_replace(Env *env, const char *path, const void *bytes, size_t size) {
    FileWriter writer;
    if (!file_begin(&writer, env, path)) return false;
    file_write(&writer, bytes, size);
    return file_commit(&writer);
}

bool file_make_folders(Env *env, const char *path) {
    return file_make_folders_with(env, path, 0777);
}

bool file_make_folders_with(Env *env, const char *path, unsigned mode) {
    char prefix[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof prefix) return env_fail(env, TJ_ERROR_IO, "%.100s...: the path is too long", path);
    for (size_t end = 1; end <= length; end++) {
        if (path[end] != '/' && path[end] != '\0') continue;
        memcpy(prefix, path, end);
        prefix[end] = '\0';
        if (mkdir(prefix, mode) != 0 && errno != EEXIST)
            return fail_with_errno(env, prefix, "make the folder");
    }
    struct stat status;
    return (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) ||
           env_fail(env, TJ_ERROR_IO, "%s: is not a folder", path);
}
