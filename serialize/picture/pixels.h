/* The steps from a picture file to pixels. Pixels are a uint8 array [height, width, channels]. */
#pragma once

#include "serialize/picture.h"

bool check_picture_size(Env *env, int64_t height, int64_t width);
/* As RGB. */
Array *pixels_decode(Env *env, const Blob *blob);
/* Gives a new reference, with the very bytes of Pillow's Image.resize. */
Array *pixels_resize(Env *env, Array *pixels, int64_t height, int64_t width, tj_filter filter);
