/* The entries of a zip archive in memory. The directory is read here, not by libzip, because tensors are used
 * where they lie in the mapped file, and libzip does not tell where that is. zlib inflates and checksums. */
#pragma once

#include "support/file.h"
#include "support/map.h"
#include "support/vec.h"

typedef struct ZipEntry {
    const char *name;
    uint64_t header_offset, packed_size, size;
    uint32_t checksum;
    int method, flags;
} ZipEntry;

typedef struct Zip {
    VEC(ZipEntry) entries;
    Map entries_by_name;
} Zip;

bool zip_read_directory(Arena *arena, const Blob *blob, Zip *zip);
/* NULL if there is none. */
const ZipEntry *zip_entry(const Zip *zip, const char *name);
/* A new blob that holds the entry's bytes, or with a stored entry the archive's own again. *bytes points at
 * them, and their checksum is right. */
Blob *zip_extract(Env *env, Blob *blob, const ZipEntry *entry, const uint8_t **bytes);
