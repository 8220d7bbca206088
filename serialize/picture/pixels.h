/* The steps from a picture file to pixels. Pixels are a uint8 array [height, width, channels]. */
#pragma once

#include "serialize/picture/picture.h"

enum { RGB_CHANNELS = 3 };

/* Fails past the limits of a picture's size. */
Array *pixels_new(Env *env, int64_t height, int64_t width, int64_t channels);
/* Both give RGB, as it is stored, and the file's orientation. */
Array *pixels_from_png(Env *env, const Blob *blob, int *orientation);
Array *pixels_from_jpeg(Env *env, const Blob *blob, int *orientation);

enum { ORIENTATION_UPRIGHT = 1, ORIENTATION_LAST = 8 };

/* From EXIF data, which starts with a TIFF header. Where that is damaged, the picture counts as upright. */
int exif_orientation(const uint8_t *exif, size_t size);
/* Gives a new reference. */
Array *pixels_upright(Env *env, Array *pixels, int orientation);
/* Gives a new reference, with the very bytes of Pillow's Image.resize. */
Array *pixels_resize(Env *env, Array *pixels, int64_t height, int64_t width, tj_filter filter);
