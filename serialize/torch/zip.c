/* Reads zip archives, ZIP64 included, whose entries are stored or deflated. */
#include "serialize/torch/zip.h"

#include "serialize/reading/inflating.h"
#include "serialize/reading/reading.h"
#include "support/integers.h"

#include <limits.h>
#include <string.h>

enum {
    END_SIZE = 22,
    LOCATOR_SIZE = 20,
    END64_SIZE = 56,
    DIRECTORY_RECORD_SIZE = 46,
    LOCAL_HEADER_SIZE = 30,
    LONGEST_COMMENT = 65535,
    METHOD_STORED = 0,
    METHOD_DEFLATED = 8,
    FLAG_ENCRYPTED = 1,
};

/* The bytes at `offset`, if all `size` of them lie in the blob and they start with `signature`. */
static const uint8_t *record_at(const Blob *blob, uint64_t offset, uint64_t size, const char *signature) {
    if (offset > blob->size || size > blob->size - offset) return NULL;
    return memcmp(blob->bytes + offset, signature, strlen(signature)) == 0 ? blob->bytes + offset : NULL;
}

static bool find_directory(const Blob *blob, uint64_t *offset, uint64_t *count) {
    for (size_t back = END_SIZE; back <= blob->size && back <= END_SIZE + LONGEST_COMMENT; back++) {
        size_t place = blob->size - back;
        const uint8_t *end = record_at(blob, place, END_SIZE, "PK\5\6");
        if (!end) continue;
        const uint8_t *locator = record_at(blob, place - LOCATOR_SIZE, LOCATOR_SIZE, "PK\6\7");
        const uint8_t *wide =
            locator ? record_at(blob, read_little_endian(locator + 8, 8), END64_SIZE, "PK\6\6") : NULL;
        *count = wide ? read_little_endian(wide + 32, 8) : read_little_endian(end + 10, 2);
        *offset = wide ? read_little_endian(wide + 48, 8) : read_little_endian(end + 16, 4);
        return true;
    }
    return false;
}

/* A field that is all ones has its true value in the ZIP64 extra field. */
static void widen_fields(ZipEntry *entry, const uint8_t *extra, size_t size) {
    uint64_t *fields[] = {&entry->size, &entry->packed_size, &entry->header_offset};
    for (size_t at = 0, length; at + 4 <= size; at += 4 + length) {
        length = read_little_endian(extra + at + 2, 2);
        if (read_little_endian(extra + at, 2) != 1 || at + 4 + length > size) continue;
        for (size_t i = 0, used = 0; i < COUNT_OF(fields) && used + 8 <= length; i++) {
            if (*fields[i] != UINT32_MAX) continue;
            *fields[i] = read_little_endian(extra + at + 4 + used, 8);
            used += 8;
        }
    }
}

bool zip_read_directory(Arena *arena, const Blob *blob, Zip *zip) {
    *zip = (Zip){0};
    uint64_t offset, count, room = blob->size;
    if (!find_directory(blob, &offset, &count))
        return env_fail(arena->env, TJ_ERROR_FORMAT,
                        "the zip archive has no directory: the file is cut short");
    for (uint64_t i = 0; i < count; i++) {
        const uint8_t *record = record_at(blob, offset, DIRECTORY_RECORD_SIZE, "PK\1\2");
        size_t name_size = record ? read_little_endian(record + 28, 2) : 0;
        size_t extra_size = record ? read_little_endian(record + 30, 2) : 0;
        if (!record || !record_at(blob, offset, DIRECTORY_RECORD_SIZE + name_size + extra_size, ""))
            return env_fail(arena->env, TJ_ERROR_FORMAT, "record %llu of the zip directory is damaged",
                            (unsigned long long)i);
        ZipEntry entry = {.name =
                              arena_substring(arena, (const char *)record + DIRECTORY_RECORD_SIZE, name_size),
                          .flags = (int)read_little_endian(record + 8, 2),
                          .method = (int)read_little_endian(record + 10, 2),
                          .checksum = (uint32_t)read_little_endian(record + 16, 4),
                          .packed_size = read_little_endian(record + 20, 4),
                          .size = read_little_endian(record + 24, 4),
                          .header_offset = read_little_endian(record + 42, 4)};
        widen_fields(&entry, record + DIRECTORY_RECORD_SIZE + name_size, extra_size);
        /* Entries that share their bytes could each inflate them anew, without any bound. */
        if (entry.packed_size > room)
            return env_fail(
                arena->env, TJ_ERROR_FORMAT,
                "record %llu of the zip directory is damaged: the entries take more bytes than the file has",
                (unsigned long long)i);
        room -= entry.packed_size;
        if (!entry.name || !VEC_PUSH(arena, &zip->entries, entry)) return false;
        offset += DIRECTORY_RECORD_SIZE + name_size + extra_size + read_little_endian(record + 32, 2);
    }
    for (int i = 0; i < zip->entries.count; i++)
        if (!map_put_string(arena, &zip->entries_by_name, zip->entries.at[i].name, &zip->entries.at[i]))
            return false;
    return true;
}

const ZipEntry *zip_entry(const Zip *zip, const char *name) {
    return map_get_string(&zip->entries_by_name, name);
}

static bool inflate_entry(Env *env, const ZipEntry *entry, const uint8_t *packed, uint8_t *bytes) {
    z_stream stream = inflating_stream(env);
    stream.next_in = packed;
    stream.next_out = bytes;
    int status = inflateInit2(&stream, -MAX_WBITS);
    while (status == Z_OK) {
        stream.avail_in = (unsigned)min_int((int64_t)(entry->packed_size - stream.total_in), INT_MAX);
        stream.avail_out = (unsigned)min_int((int64_t)(entry->size - stream.total_out), INT_MAX);
        status = inflate(&stream, Z_NO_FLUSH);
    }
    bool whole = status == Z_STREAM_END && stream.total_out == entry->size;
    inflateEnd(&stream);
    return whole || env_fail(env, TJ_ERROR_FORMAT, "its compressed data is damaged");
}

static Blob *inflated(Env *env, const ZipEntry *entry, const uint8_t *packed) {
    if (entry->size / GREATEST_DEFLATE_RATIO > entry->packed_size)
        return env_fail_null(env, TJ_ERROR_FORMAT, "it claims more bytes than its compressed data can hold");
    uint8_t *bytes = env_alloc_aligned(env, entry->size + 1, sizeof(uint64_t));
    Blob *blob =
        bytes && inflate_entry(env, entry, packed, bytes) ? blob_copy(env, bytes, entry->size) : NULL;
    env_free(env, bytes);
    return blob;
}

static const uint8_t *packed_bytes(const Blob *blob, const ZipEntry *entry) {
    const uint8_t *header = record_at(blob, entry->header_offset, LOCAL_HEADER_SIZE, "PK\3\4");
    if (!header || (entry->method == METHOD_STORED && entry->size != entry->packed_size)) return NULL;
    uint64_t skipped =
        LOCAL_HEADER_SIZE + read_little_endian(header + 26, 2) + read_little_endian(header + 28, 2);
    return record_at(blob, entry->header_offset + skipped, entry->packed_size, "");
}

Blob *zip_extract(Env *env, Blob *blob, const ZipEntry *entry, const uint8_t **bytes) {
    Blob *holder = NULL;
    if (!(*bytes = packed_bytes(blob, entry)))
        env_fail(env, TJ_ERROR_FORMAT, "it does not lie where the zip directory says");
    else if (entry->flags & FLAG_ENCRYPTED)
        env_fail(env, TJ_ERROR_UNSUPPORTED, "it is encrypted");
    else if (entry->method == METHOD_STORED)
        holder = (Blob *)shared_retain(&blob->shared);
    else if (entry->method != METHOD_DEFLATED)
        env_fail(env, TJ_ERROR_UNSUPPORTED, "its compression method, %d, is not deflate", entry->method);
    else if ((holder = inflated(env, entry, *bytes)))
        *bytes = holder->bytes;

    /* PyTorch can be told to write zero in place of a checksum. */
    if (holder && entry->checksum && crc32_z(0, *bytes, entry->size) != entry->checksum) {
        env_fail(env, TJ_ERROR_FORMAT, "its checksum is wrong: the file is damaged");
        blob_release(holder);
        holder = NULL;
    }
    if (!holder) env_locate(env, "entry \"%.200s\"", entry->name);
    return holder;
}
