/* xxHash, compiled in so that the library has one dependency fewer at run time. */
#include "support/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t hash_bytes(const void *bytes, size_t size) {
    return XXH3_64bits(bytes, size);
}

Digest digest_bytes(const void *bytes, size_t size) {
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    return (Digest){hash.low64, hash.high64};
}
