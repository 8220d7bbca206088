/* Whole files: read as they are at one moment, and replaced atomically. Errors name the path. */
#pragma once

#include "support/env.h"
#include "support/shared.h"
#include "support/snapshot.h"

#include <stdio.h>

typedef struct FileAccess {
    /* Maps the file itself. That copies nothing, but the bytes change with the file, and reading them after
     * it has been truncated raises SIGBUS. */
    bool in_place;
    Copiers copiers;
} FileAccess;

/* Read-only bytes that arrays can point into, keeping them alive. */
typedef struct Blob {
    Shared shared;
    const uint8_t *bytes;
    size_t size;
    bool mapped;
    FileAccess access; /* for opening the files that it names */
    tj_allocator allocator;
} Blob;

/* The bytes of a regular file, or of a pipe to its end. Nothing that happens to the file afterwards changes
 * them: a small one is read into memory, and a large one is mapped from a snapshot. */
Blob *blob_open(Env *env, const char *path);
Blob *blob_open_with(Env *env, const char *path, FileAccess access);
/* As blob_open, for no more than the first `most` bytes. */
Blob *blob_open_start(Env *env, const char *path, size_t most);
Blob *blob_copy(Env *env, const void *bytes, size_t size);
/* A mapped copy. NULL, without an error, if the bytes are few or no disk can take them. */
Blob *blob_on_disk(Env *env, const void *bytes, size_t size);
void blob_release(Blob *blob);
/* `owner` if it is a mapped blob, else NULL. Accepts NULL. */
Blob *as_mapped_blob(Shared *owner);
/* If `owner` is a mapped blob, gives back the memory under these of its bytes. They can still be read. */
void blob_drop_pages(Shared *owner, const void *bytes, size_t size);

/* Writes go to a temporary file beside `path`, which takes its place on commit. Until then, and after any
 * failure, the old file is whole. Every file_begin that succeeds ends in one file_commit. */
typedef struct FileWriter {
    Env *env;
    FILE *stream;
    char *path, *temporary_path;
    uint64_t size;
    bool disposable; /* set it to skip the wait for the disk, for files that can be made again */
} FileWriter;

bool file_begin(FileWriter *writer, Env *env, const char *path);
bool file_write(FileWriter *writer, const void *bytes, size_t size);
/* Writes zeros up to the next multiple of `alignment`. */
bool file_pad(FileWriter *writer, size_t alignment);
/* Waits for the disk, after which little can make the commit fail. */
bool file_sync(FileWriter *writer);
/* Discards the new file instead if the Env holds an error. */
bool file_commit(FileWriter *writer);

bool file_replace(Env *env, const char *path, const void *bytes, size_t size);
/* Like `mkdir -p`. */
bool file_make_folders(Env *env, const char *path);
/* The new ones get no more than these permissions. */
bool file_make_folders_with(Env *env, const char *path, unsigned mode);
