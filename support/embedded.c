#include "support/embedded.h"

#define ZLIB_CONST
#include <zlib.h>

enum { GZIP_WINDOW = 16 + MAX_WBITS };

const char *embedded_bytes(Arena *arena, const Embedded *file) {
    char *bytes = ARENA_NEW(arena, char, file->size + 1);
    if (!bytes) return NULL;
    z_stream stream = {.next_in = file->packed,
                       .avail_in = (uInt)file->packed_size,
                       .next_out = (Bytef *)bytes,
                       .avail_out = (uInt)file->size};
    int status = inflateInit2(&stream, GZIP_WINDOW);
    if (status == Z_OK) status = inflate(&stream, Z_FINISH);
    inflateEnd(&stream);
    return status == Z_STREAM_END ? bytes
                                  : env_fail_null(arena->env, TJ_ERROR_MEMORY,
                                                  "a built-in file was not unpacked: %s", zError(status));
}

void text_put_embedded(Text *text, const Embedded *file) {
    SCRATCH_ARENA(scratch, text->env);
    const char *bytes = embedded_bytes(&scratch, file);
    if (bytes) text_append(text, bytes, file->size);
}
