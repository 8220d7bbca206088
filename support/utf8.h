/* UTF-8, for the formats that allow nothing else in names. */
#pragma once

#include "support/arena.h"

#include <stdbool.h>
#include <stdint.h>

/* Writes one to four bytes, and returns their number. */
int utf8_encode(uint32_t code_point, char *bytes);
/* The bytes of the character that a terminated string starts with; zero if they are not UTF-8. */
int utf8_character_size(const char *string);
bool utf8_is_valid(const char *string);
/* A copy with '?' for each control character and each byte that is not UTF-8. NULL, and a failure, give "".
 */
const char *printable_copy(Arena *arena, const char *string);
