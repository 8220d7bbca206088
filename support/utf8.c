/* Encoding and checking UTF-8, by RFC 3629. */
#include "support/utf8.h"

static int encoded_size(uint32_t code_point) {
    return code_point < 0x80 ? 1 : code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
}

int utf8_encode(uint32_t code_point, char *bytes) {
    static const uint8_t leads[] = {0, 0x00, 0xc0, 0xe0, 0xf0};
    int size = encoded_size(code_point);
    for (int i = size - 1; i > 0; i--, code_point >>= 6)
        bytes[i] = (char)(0x80 | (code_point & 0x3f));
    bytes[0] = (char)(leads[size] | code_point);
    return size;
}

int utf8_character_size(const char *string) {
    const uint8_t *bytes = (const uint8_t *)string;
    if (bytes[0] < 0x80) return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8) return 0;
    int size = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t code_point = bytes[0] & (0x7fU >> size);
    for (int i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80) return 0;
        code_point = code_point << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = code_point >= 0xd800 && code_point < 0xe000;
    return encoded_size(code_point) == size && code_point <= 0x10ffff && !surrogate ? size : 0;
}

bool utf8_is_valid(const char *string) {
    for (int size; *string; string += size)
        if ((size = utf8_character_size(string)) == 0) return false;
    return true;
}

const char *printable_copy(Arena *arena, const char *string) {
    char *copy = arena_string(arena, string);
    for (char *c = copy; c && *c; c += utf8_character_size(c))
        if (utf8_character_size(c) == 0 || (unsigned char)*c < ' ' || *c == 0x7f) *c = '?';
    return copy ? copy : "";
}
