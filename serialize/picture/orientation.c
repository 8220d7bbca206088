/* A camera stores its sensor's rows as they come, and says in an EXIF tag which way up it was held. */
#include "serialize/picture/pixels.h"

#include <string.h>

enum { HEADER_BYTES = 8, ENTRY_BYTES = 12, ORIENTATION_TAG = 0x112, TYPE_SHORT = 3, TYPE_LONG = 4 };

static uint32_t number_at(const uint8_t *exif, size_t offset, int bytes) {
    bool is_big_endian = exif[0] == 'M';
    uint32_t number = 0;
    for (int i = 0; i < bytes; i++)
        number = number << 8 | exif[offset + (size_t)(is_big_endian ? i : bytes - 1 - i)];
    return number;
}

/* The header points to a directory: a count, and then entries of a tag, a type, a count and a value. */
int exif_orientation(const uint8_t *exif, size_t size) {
    if (size < HEADER_BYTES || (memcmp(exif, "II*\0", 4) != 0 && memcmp(exif, "MM\0*", 4) != 0))
        return ORIENTATION_UPRIGHT;
    size_t directory = number_at(exif, 4, 4), entry = directory + 2;
    if (directory > size - 2) return ORIENTATION_UPRIGHT;
    for (uint32_t left = number_at(exif, directory, 2); left > 0 && size - entry >= ENTRY_BYTES;
         left--, entry += ENTRY_BYTES) {
        uint32_t type = number_at(exif, entry + 2, 2);
        if (number_at(exif, entry, 2) != ORIENTATION_TAG || (type != TYPE_SHORT && type != TYPE_LONG))
            continue;
        uint32_t value = number_at(exif, entry + 8, type == TYPE_SHORT ? 2 : 4);
        if (value >= ORIENTATION_UPRIGHT && value <= ORIENTATION_LAST) return (int)value;
    }
    return ORIENTATION_UPRIGHT;
}

Array *pixels_upright(Env *env, Array *pixels, int orientation) {
    static const struct {
        bool transposes, reverses_rows, reverses_columns; /* those that are stored */
    } turns[] = {[2] = {false, false, true}, [3] = {false, true, true}, [4] = {false, true, false},
                 [5] = {true, false, false}, [6] = {true, true, false}, [7] = {true, true, true},
                 [8] = {true, false, true}};
    if (orientation == ORIENTATION_UPRIGHT) return array_retain(pixels);
    bool transposes = turns[orientation].transposes;
    int64_t height = pixels->shape[0], width = pixels->shape[1];
    Array *upright = pixels_new(env, transposes ? width : height, transposes ? height : width, RGB_CHANNELS);
    const uint8_t *source = pixels->data;
    for (int64_t row = 0; upright && row < height; row++) {
        int64_t y = turns[orientation].reverses_rows ? height - 1 - row : row;
        for (int64_t column = 0; column < width; column++, source += RGB_CHANNELS) {
            int64_t x = turns[orientation].reverses_columns ? width - 1 - column : column;
            int64_t index = transposes ? x * height + y : y * width + x;
            memcpy((uint8_t *)upright->data + index * RGB_CHANNELS, source, RGB_CHANNELS);
        }
    }
    return upright;
}
