/* Base64 (RFC 4648, with padding), which is how .tjir holds large arrays. */
#pragma once

#include "serialize/reading/scanner.h"

static inline size_t base64_length(size_t size) {
    return (size + 2) / 3 * 4;
}

/* Writes base64_length(size) characters. */
void base64_encode(const uint8_t *bytes, size_t size, char *characters);
/* Reads exactly `size` bytes. Spaces and line breaks may stand between groups of four characters. */
bool base64_scan(Scanner *scanner, uint8_t *bytes, size_t size);
