/* An entry is a header and the bytes. It is written under another name and renamed, so processes can share a
 * folder. */
#include "jit/cache.h"

#include "support/vec.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DEFAULT_MEGABYTES = 256, LARGEST_ENTRY = 64 << 20, DISK_BLOCK = 512, PAGE_OF_DISK = 4096 };
enum { TRIMS_PER_FILLING = 64 };

static const char *const suffixes[] = {[CACHED_KERNEL] = ".kernel", [CACHED_PROGRAM] = ".program"};

typedef struct Header {
    char magic[8];
    Digest key, checksum;
} Header;

static const char magic[8] = "tjkern1";

static const char *variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && value[0] ? value : NULL;
}

bool cache_init(DiskCache *cache, Arena *arena, const char *folder) {
    const char *limit = variable("TRACEJIT_CACHE_MB"), *caches = variable("XDG_CACHE_HOME"),
               *home = variable("HOME");
    long megabytes = limit ? strtol(limit, NULL, 10) : 0;
    *cache = (DiskCache){
        .most_bytes = (int64_t)(megabytes > 0 && megabytes < INT_MAX ? megabytes : DEFAULT_MEGABYTES) << 20};
    if (!folder) folder = variable("TRACEJIT_CACHE_DIR");
    cache->is_default = !folder;
    if (folder)
        cache->folder = folder[0] ? arena_string(arena, folder) : NULL;
    else if (caches || home)
        cache->folder = arena_format(arena, "%s%s/tracejit", caches ? caches : home, caches ? "" : "/.cache");
    return !env_failed(arena->env);
}

static bool entry_path(const DiskCache *cache, CachedKind kind, Digest key, char path[PATH_MAX]) {
    return cache->folder && snprintf(path, PATH_MAX, "%s/%016" PRIx64 "%016" PRIx64 "%s", cache->folder,
                                     key.high, key.low, suffixes[kind]) < PATH_MAX;
}

static Header header_for(Digest key, const void *bytes, size_t size) {
    Header header = {.key = key, .checksum = digest_bytes(bytes, size)};
    memcpy(header.magic, magic, sizeof magic);
    return header;
}

/* An entry is machine code, so one that another user could have written, or put in its place, is not run. */
static bool is_anothers(const struct stat *status) {
    return status->st_uid != geteuid() && status->st_uid != 0;
}

static bool is_writable_by_others(const struct stat *status) {
    return status->st_mode & (S_IWGRP | S_IWOTH);
}

/* These two give NULL if there is no reason. */
static const char *reason_to_distrust_folder(const char *folder) {
    struct stat status;
    if (stat(folder, &status) != 0)
        return errno == ENOENT ? "the folder does not exist" : "the folder cannot be read";
    if (is_anothers(&status)) return "the folder belongs to another user";
    return is_writable_by_others(&status) ? "other users may write to the folder" : NULL;
}

static const char *reason_to_distrust_entry(const struct stat *status) {
    if (is_anothers(status)) return "the entry belongs to another user";
    return is_writable_by_others(status) ? "other users may write to the entry" : NULL;
}

static CachedBytes miss(const char *reason) {
    return (CachedBytes){.why_missed = reason};
}

static CachedBytes read_entry(int descriptor, Arena *arena, Digest key) {
    const char *damaged = "the entry is damaged";
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_size <= (off_t)sizeof(Header) || status.st_size > LARGEST_ENTRY)
        return miss(damaged);
    const char *distrust = reason_to_distrust_entry(&status);
    if (distrust) return miss(distrust);
    uint8_t *file = arena_alloc(arena, (size_t)status.st_size, 1);
    if (!file || read(descriptor, file, (size_t)status.st_size) != status.st_size) return miss(damaged);
    CachedBytes entry = {file + sizeof(Header), (size_t)status.st_size - sizeof(Header)};
    Header expected = header_for(key, entry.bytes, entry.size);
    return memcmp(file, &expected, sizeof expected) == 0 ? entry : miss(damaged);
}

CachedBytes cache_read(const DiskCache *cache, Arena *arena, CachedKind kind, Digest key) {
    char path[PATH_MAX];
    if (!entry_path(cache, kind, key, path)) return miss("its path is too long");
    const char *distrust = reason_to_distrust_folder(cache->folder);
    if (distrust) return miss(distrust);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return miss(errno == ENOENT ? "it has no entry for this kernel, processor and release"
                                    : "the entry cannot be read");
    CachedBytes entry = read_entry(descriptor, arena, key);
    close(descriptor);
    return entry;
}

bool cache_explain_miss(const DiskCache *cache, Env *env, CachedBytes missed) {
    if (env->error.status != TJ_ERROR_BACKEND || !cache->folder) return false;
    tj_error cause = env->error;
    env_clear(env);
    return env_fail(env, cause.status, "%s; the kernel cache %s was not used, since %s", cause.message,
                    cache->folder, missed.why_missed);
}

/* A new folder is never open to others, whatever the umask. One that the user has named and made keeps its
 * mode. */
static bool prepare_folder(const DiskCache *cache, Env *env) {
    struct stat status;
    if ((access(cache->folder, F_OK) != 0 && !file_make_folders_with(env, cache->folder, 0755)) ||
        stat(cache->folder, &status) != 0)
        return false;
    if (cache->is_default && status.st_uid == geteuid() && is_writable_by_others(&status))
        (void)chmod(cache->folder, status.st_mode & ALLPERMS & ~(mode_t)(S_IWGRP | S_IWOTH));
    return !reason_to_distrust_folder(cache->folder);
}

typedef struct Entry {
    const char *name;
    int64_t bytes, written;
} Entry;

static int compare_ages(const void *a, const void *b) {
    int64_t x = ((const Entry *)a)->written, y = ((const Entry *)b)->written;
    return (x > y) - (x < y);
}

static bool is_entry(const char *name) {
    if (strspn(name, "0123456789abcdef") != 2 * sizeof(Digest)) return false;
    const char *suffix = name + 2 * sizeof(Digest);
    return strcmp(suffix, suffixes[CACHED_KERNEL]) == 0 || strcmp(suffix, suffixes[CACHED_PROGRAM]) == 0;
}

/* The name lasts until the next call. */
static bool next_entry(DIR *folder, Entry *entry) {
    for (const struct dirent *found; (found = readdir(folder));) {
        struct stat status;
        if (!is_entry(found->d_name) || fstatat(dirfd(folder), found->d_name, &status, 0) != 0) continue;
        *entry = (Entry){found->d_name, status.st_blocks * DISK_BLOCK, status.st_mtime};
        return true;
    }
    return false;
}

static void remove_oldest(DIR *folder, const Env *env, int64_t bytes) {
    Env quiet = {.allocator = env->allocator};
    SCRATCH_ARENA(arena, &quiet);
    VEC(Entry) entries = {0};
    rewinddir(folder);
    for (Entry entry; next_entry(folder, &entry);) {
        entry.name = arena_string(&arena, entry.name);
        if (!entry.name || !VEC_PUSH(&arena, &entries, entry)) break;
    }
    if (entries.count) qsort(entries.at, (size_t)entries.count, sizeof(Entry), compare_ages);
    for (int i = 0; i < entries.count && bytes > 0; i++)
        if (unlinkat(dirfd(folder), entries.at[i].name, 0) == 0) bytes -= entries.at[i].bytes;
}

/* A list of the entries takes megabytes, so only a folder that has outgrown its size gets one. Going well
 * under the limit leaves room before the next time. */
static void trim(const DiskCache *cache, const Env *env) {
    DIR *folder = opendir(cache->folder);
    if (!folder) return;
    int64_t total = 0;
    for (Entry entry; next_entry(folder, &entry);)
        total += entry.bytes;
    if (total > cache->most_bytes) remove_oldest(folder, env, total - cache->most_bytes / 4 * 3);
    closedir(folder);
}

/* Measuring the folder reads every entry's status, which in a full cache takes far longer than compiling a
 * kernel. Keys are random, so they can spread that cost without a count that processes would have to share.
 */
static bool is_time_to_trim(const DiskCache *cache, Digest key, size_t size) {
    uint64_t interval = (uint64_t)cache->most_bytes / TRIMS_PER_FILLING + 1;
    return key.low % interval < size + PAGE_OF_DISK;
}

void cache_write(const DiskCache *cache, const Env *env, CachedKind kind, Digest key, const void *bytes,
                 size_t size) {
    Env quiet = {.allocator = env->allocator};
    char path[PATH_MAX];
    FileWriter writer;
    if (!entry_path(cache, kind, key, path) || !prepare_folder(cache, &quiet) ||
        !file_begin(&writer, &quiet, path))
        return;
    writer.disposable = true;
    (void)fchmod(fileno(writer.stream), 0644);
    Header header = header_for(key, bytes, size);
    file_write(&writer, &header, sizeof header);
    file_write(&writer, bytes, size);
    file_commit(&writer);
    if (is_time_to_trim(cache, key, size)) trim(cache, env);
}
