/* Whole files: mapped for reading, and replaced atomically for writing. Errors name the path. */
#pragma once

#include "support/env.h"
#include "support/shared.h"

#include <stdio.h>

/* Read-only bytes that arrays can point into, keeping them alive. */
typedef struct Blob {
    Shared shared;
    const uint8_t *bytes;
    size_t size;
    bool mapped;
    tj_allocator allocator;
} Blob;

/* Maps a regular file, and reads a pipe to its end. */
Blob *blob_open(Env *env, const char *path);
Blob *blob_copy(Env *env, const void *bytes, size_t size);
void blob_release(Blob *blob);
/* If `owner` is a mapped blob, gives back the memory under these of its bytes. They can still be read. */
void blob_drop_pages(const Shared *owner, const void *bytes, size_t size);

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
