/* Encoding and decoding base64. */
#include "serialize/tjir/base64.h"

#include <string.h>

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

enum { NOT_A_DIGIT = 0x80 };

static void encode_group(const uint8_t *bytes, char *characters) {
    uint32_t group = (uint32_t)bytes[0] << 16 | (uint32_t)bytes[1] << 8 | bytes[2];
    characters[0] = alphabet[group >> 18];
    characters[1] = alphabet[group >> 12 & 63];
    characters[2] = alphabet[group >> 6 & 63];
    characters[3] = alphabet[group & 63];
}

void base64_encode(const uint8_t *bytes, size_t size, char *characters) {
    for (; size >= 3; size -= 3, bytes += 3, characters += 4)
        encode_group(bytes, characters);
    if (size == 0) return;
    encode_group((uint8_t[3]){bytes[0], size == 2 ? bytes[1] : 0}, characters);
    memset(characters + size + 1, '=', 3 - size);
}

static inline bool decode_group(const uint8_t *digits, const char *characters, uint8_t *bytes) {
    const uint8_t *c = (const uint8_t *)characters;
    uint32_t first = digits[c[0]], second = digits[c[1]], third = digits[c[2]], fourth = digits[c[3]];
    uint32_t group = first << 18 | second << 12 | third << 6 | fourth;
    bytes[0] = (uint8_t)(group >> 16);
    bytes[1] = (uint8_t)(group >> 8);
    bytes[2] = (uint8_t)group;
    return !((first | second | third | fourth) & NOT_A_DIGIT);
}

/* Takes the next group, which holds `size` bytes, one to three. */
static bool scan_group(Scanner *scanner, const uint8_t *digits, uint8_t *bytes, size_t size) {
    const char *at = scan_here(scanner);
    if (scanner->end - at < 4 || memcmp(at + size + 1, "==", 3 - size) != 0) return false;
    char characters[4] = {'A', 'A', 'A', 'A'};
    uint8_t decoded[3];
    memcpy(characters, at, size + 1);
    if (!decode_group(digits, characters, decoded)) return false;
    memcpy(bytes, decoded, size);
    scanner->at += 4;
    return true;
}

bool base64_scan(Scanner *scanner, uint8_t *bytes, size_t size) {
    uint8_t digits[256];
    memset(digits, NOT_A_DIGIT, sizeof digits);
    for (int i = 0; i < 64; i++)
        digits[(uint8_t)alphabet[i]] = (uint8_t)i;

    size_t done = 0;
    while (done < size) {
        size_t group_size = size - done < 3 ? size - done : 3;
        if (!scan_group(scanner, digits, bytes + done, group_size))
            return scan_fail(scanner, scanner->at,
                             "the base64 data ends or is damaged after %zu of %zu bytes", done, size);
        done += group_size;
        /* The rest of the line needs none of that care. */
        const char *at = scanner->at, *end = scanner->end;
        for (; size - done >= 3 && end - at >= 4 && decode_group(digits, at, bytes + done); at += 4)
            done += 3;
        scanner->at = at;
    }
    return true;
}
