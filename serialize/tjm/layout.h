/* How a .tjm file is laid out: this header, the manifest, then each array. Zeros pad the manifest and each
 * array but the last to the next multiple of TJM_ALIGNMENT. Every byte is either checksummed or must be zero.
 */
#pragma once

#include "ir/dtype.h"
#include "support/hash.h"
#include "support/integers.h"

enum { TJM_ALIGNMENT = 64 };

/* The magic, the version and the checksum keep their places in every version. */
typedef struct TjmHeader {
    char magic[8];
    uint64_t version;
    uint64_t file_size;
    uint64_t manifest_size;
    uint64_t manifest_checksum;
    uint64_t reserved[2]; /* zero */
    uint64_t checksum;    /* of the bytes before it */
} TjmHeader;

_Static_assert(sizeof(TjmHeader) == TJM_ALIGNMENT, "the header has no padding");

static inline uint64_t tjm_header_checksum(const TjmHeader *header) {
    return hash_bytes(header, offsetof(TjmHeader, checksum));
}

static inline uint64_t tjm_aligned(uint64_t offset) {
    return (uint64_t)round_up((int64_t)offset, TJM_ALIGNMENT);
}

/* Whether two elements share a byte, the first in its low half. An odd last one has zeros above it. */
static inline bool tjm_pairs_elements(uint64_t version, tj_dtype dtype) {
    return version >= 2 && dtype_bits(dtype) == 4;
}
