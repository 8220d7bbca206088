/* Hashes for tables, checksums and cache keys. Files store them, so the algorithm (XXH3) is fixed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct Digest {
    uint64_t low, high;
} Digest;

uint64_t hash_bytes(const void *bytes, size_t size);
/* Wide enough to stand for the bytes themselves. */
Digest digest_bytes(const void *bytes, size_t size);

static inline uint64_t hash_combine(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U + 1;
    return hash ^ (hash >> 29);
}
