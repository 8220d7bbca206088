/* Files that the build has put into the library, gzipped (cmake/Embed.cmake). */
#pragma once

#include "support/arena.h"
#include "support/text.h"

typedef struct Embedded {
    const unsigned char *packed;
    size_t packed_size, size;
} Embedded;

/* Its `size` bytes and a zero; NULL on failure. */
const char *embedded_bytes(Arena *arena, const Embedded *file);
void text_put_embedded(Text *text, const Embedded *file);
