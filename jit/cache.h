/* The cache on disk: a file for each kernel and each program, named by a digest of all that went into it. The
 * cache only ever saves time, so no trouble with it is an error: a damaged entry is a miss, and a failed
 * write is dropped. */
#pragma once

#include "support/arena.h"
#include "support/file.h"
#include "support/hash.h"

typedef struct DiskCache {
    const char *folder; /* NULL if there is no cache */
    int64_t most_bytes;
    bool is_default; /* the user has not named the folder */
} DiskCache;

/* `folder` is as in JitOptions. TRACEJIT_CACHE_MB sets the size, which is 256 MB otherwise. */
bool cache_init(DiskCache *cache, Arena *arena, const char *folder);

typedef enum CachedKind { CACHED_KERNEL, CACHED_PROGRAM } CachedKind;

typedef struct CachedBytes {
    const uint8_t *bytes; /* NULL for a miss */
    size_t size;
    const char *why_missed; /* to follow "since", as in "the entry is damaged" */
} CachedBytes;

CachedBytes cache_read(const DiskCache *cache, Arena *arena, CachedKind kind, Digest key);
/* Adds to the Env's error, which a miss has led to, why the cache did not serve. Always returns false. */
bool cache_explain_miss(const DiskCache *cache, Env *env, CachedBytes missed);
/* Now and then it also removes the oldest entries, if the folder has outgrown its size. */
void cache_write(const DiskCache *cache, const Env *env, CachedKind kind, Digest key, const void *bytes,
                 size_t size);
