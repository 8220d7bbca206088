/* Mends the checksums of .tjm files, and packs and unpacks bundles. */
#include "tests/serialize/sealing.h"

#include "ir/model.h"
#include "serialize/reading/wire.h"
#include "serialize/tjm/layout.h"
#include "serialize/torch/zip.h"

#include <string.h>

/* ---- .tjm. The numbers are those of tjm.proto. */

enum { MANIFEST_ARRAYS = 4, ARRAY_DTYPE = 1, ARRAY_SHAPE = 2, ARRAY_OFFSET = 3, ARRAY_CHECKSUM = 4 };

static void seal_array(Bytes entry, Bytes data) {
    char dtype[32] = "";
    uint64_t count = 1, offset = 0, extent;
    uint8_t *checksum = NULL;
    for (WireField field; wire_take_field(&entry, &field);) {
        if (field.number == ARRAY_DTYPE && field.content.size < sizeof dtype)
            memcpy(dtype, field.content.at, field.content.size);
        while (field.number == ARRAY_SHAPE && wire_take_varint(&field.content, &extent))
            count *= extent;
        if (field.number == ARRAY_OFFSET) offset = field.varint;
        if (field.number == ARRAY_CHECKSUM && field.type == WIRE_FIXED64)
            checksum = (uint8_t *)field.content.at;
    }
    uint64_t size = count * tj_dtype_size(tj_dtype_named(dtype));
    if (!checksum || offset > data.size || size > data.size - offset) return;
    uint64_t hash = hash_bytes(data.at + offset, size);
    memcpy(checksum, &hash, sizeof hash);
}

void seal_tjm(Blob *blob) {
    TjmHeader *header = (TjmHeader *)blob->bytes;
    if (blob->size < sizeof *header || header->manifest_size > blob->size - sizeof *header) return;
    Bytes manifest = {blob->bytes + sizeof *header, header->manifest_size};
    uint64_t data_start = tjm_aligned(sizeof *header + manifest.size);
    for (WireField field; data_start <= blob->size && wire_take_field(&manifest, &field);)
        if (field.number == MANIFEST_ARRAYS)
            seal_array(field.content, (Bytes){blob->bytes + data_start, blob->size - data_start});
    header->file_size = blob->size;
    header->manifest_checksum = hash_bytes(header + 1, header->manifest_size);
    header->checksum = tjm_header_checksum(header);
}

/* ---- Bundles */

enum { MARK_SIZE = sizeof BUNDLE_MARK - 1 };

bool is_bundle(const Blob *blob) {
    return blob->size >= MARK_SIZE && memcmp(blob->bytes, BUNDLE_MARK, MARK_SIZE) == 0;
}

static void put_number(Text *text, uint64_t number, size_t size) {
    text_append(text, &number, size);
}

static void put_zeros(Text *text, size_t size) {
    text_append(text, (const char[16]){0}, size);
}

/* What a local header and a record of the directory have in common. */
static void put_description(Text *text, Bytes name, Bytes content) {
    put_zeros(text, 14); /* version, flags, method, time, date and checksum */
    put_number(text, content.size, 4);
    put_number(text, content.size, 4);
    put_number(text, name.size, 2);
    put_zeros(text, 2); /* no extra field */
}

static void put_entry(Text *zip, Text *directory, Bytes name, Bytes content) {
    text_append(directory, "PK\1\2\0", 6);
    put_description(directory, name, content);
    put_zeros(directory, 10); /* comment, disk and attributes */
    put_number(directory, zip->length, 4);
    text_append(directory, name.at, name.size);

    text_append(zip, "PK\3\4", 4);
    put_description(zip, name, content);
    text_append(zip, name.at, name.size);
    text_append(zip, content.at, content.size);
}

/* Takes what comes before `mark` off the front of `rest`, and the mark too. */
static Bytes take_until(Bytes *rest, const char *mark) {
    const uint8_t *found = memmem(rest->at, rest->size, mark, strlen(mark));
    Bytes taken = {rest->at, found ? (size_t)(found - rest->at) : rest->size};
    size_t used = taken.size + (found ? strlen(mark) : 0);
    *rest = (Bytes){rest->at + used, rest->size - used};
    return taken;
}

static Blob *blob_of_text(Text *text) {
    Blob *blob = env_failed(text->env) ? NULL : blob_copy(text->env, text_string(text), text->length);
    text_free(text);
    return blob;
}

Blob *zip_of_bundle(Env *env, const Blob *bundle) {
    Text zip = {.env = env}, directory = {.env = env};
    Bytes rest = {bundle->bytes, bundle->size};
    take_until(&rest, BUNDLE_MARK);
    uint64_t count = 0;
    for (; rest.size; count++) {
        Bytes content = take_until(&rest, BUNDLE_MARK), name = take_until(&content, "\n");
        put_entry(&zip, &directory, name, content);
    }
    size_t directory_start = zip.length;
    text_append(&zip, text_string(&directory), directory.length);
    text_append(&zip, "PK\5\6\0\0\0", 8);
    put_number(&zip, count, 2);
    put_number(&zip, count, 2);
    put_number(&zip, directory.length, 4);
    put_number(&zip, directory_start, 4);
    put_zeros(&zip, 2); /* no comment */
    text_free(&directory);
    return blob_of_text(&zip);
}

Blob *bundle_of_zip(Env *env, Blob *archive) {
    Arena arena = {.env = env};
    Text bundle = {.env = env};
    Zip zip;
    zip_read_directory(&arena, archive, &zip);
    for (int i = 0; i < zip.entries.count && !env_failed(env); i++) {
        const uint8_t *bytes;
        Blob *holder = zip_extract(env, archive, &zip.entries.at[i], &bytes);
        text_format(&bundle, BUNDLE_MARK "%s\n", zip.entries.at[i].name);
        if (holder) text_append(&bundle, bytes, zip.entries.at[i].size);
        blob_release(holder);
    }
    arena_free(&arena);
    return blob_of_text(&bundle);
}
