/* From a picture file to a model's input, as torchvision's transforms do it. */
#include "serialize/picture/pixels.h"

#include <inttypes.h>
#include <math.h>

Array *pixels_new(Env *env, int64_t height, int64_t width, int64_t channels) {
    if (height <= MAX_PICTURE_SIDE && width <= MAX_PICTURE_SIDE && height * width <= MAX_PICTURE_PIXELS)
        return array_new(env, TJ_UINT8, 3, (int64_t[]){height, width, channels});
    return env_fail_null(env, TJ_ERROR_LIMIT,
                         "a picture %" PRId64 " wide and %" PRId64
                         " high is past the limit of %d pixels, or %d a side",
                         width, height, MAX_PICTURE_PIXELS, MAX_PICTURE_SIDE);
}

static const char *options_fault(const tj_picture_options *options) {
    if (options->channels != 0 && options->channels != 1 && options->channels != RGB_CHANNELS)
        return "a picture has 1 or 3 channels";
    if (options->resize < 0 || options->resize_height < 0 || options->resize_width < 0 ||
        options->crop_height < 0 || options->crop_width < 0)
        return "a picture's sides cannot be negative";
    if (!options->resize_height != !options->resize_width || (options->resize && options->resize_height))
        return "resize a picture by its shorter side, or by both its height and its width";
    if ((unsigned)options->filter > TJ_FILTER_BICUBIC) return "the filter for resizing is unknown";
    if (options->orientation < 0 || options->orientation > ORIENTATION_LAST)
        return "an orientation is from 1 to 8";
    bool bytes = options->dtype == TJ_UINT8;
    if (options->dtype && !bytes && !dtype_is(options->dtype, DTYPE_FLOAT))
        return "a picture is read as floats or as uint8";
    for (int channel = 0; channel < RGB_CHANNELS; channel++) {
        double mean = options->mean[channel], std = options->std[channel];
        if (!isfinite(mean) || !isfinite(std) || std < 0)
            return "a mean must be finite, and a std finite and positive";
        if (bytes && (mean != 0 || std != 0)) return "a uint8 picture cannot have a mean or a std";
    }
    return NULL;
}

/* ITU-R 601 luma, in Pillow's fixed point. */
static Array *to_grey(Env *env, const Array *pixels) {
    Array *grey = pixels_new(env, pixels->shape[0], pixels->shape[1], 1);
    const uint8_t *rgb = pixels->data;
    for (int64_t i = 0; grey && i < grey->count; i++, rgb += RGB_CHANNELS)
        ((uint8_t *)grey->data)[i] =
            (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
    return grey;
}

static Array *resize(Env *env, Array *pixels, const tj_picture_options *options) {
    int64_t height = pixels->shape[0], width = pixels->shape[1], shorter = options->resize;
    if (options->resize_height)
        return pixels_resize(env, pixels, options->resize_height, options->resize_width, options->filter);
    if (!shorter) return array_retain(pixels);
    if (width <= height)
        return pixels_resize(env, pixels, shorter * height / width, shorter, options->filter);
    return pixels_resize(env, pixels, shorter, shorter * width / height, options->filter);
}

/* Half of the margin, a half going to the even side as Python's round does. */
static int64_t crop_start(int64_t margin) {
    return margin / 2 + (margin % 4 == 3);
}

static double normalize(uint8_t byte, int64_t channel, const tj_picture_options *options) {
    if (options->dtype == TJ_UINT8) return byte;
    double mean = options->mean[channel], std = options->std[channel] != 0 ? options->std[channel] : 1;
    if (options->dtype == TJ_FLOAT64) return (byte / 255.0 - mean) / std;
    return ((float)byte / 255 - (float)mean) / (float)std;
}

static Array *crop_to_tensor(Env *env, const Array *pixels, const tj_picture_options *options) {
    int64_t full_height = pixels->shape[0], full_width = pixels->shape[1], channels = pixels->shape[2];
    int64_t height = options->crop_height ? options->crop_height : full_height;
    int64_t width = options->crop_width ? options->crop_width : full_width;
    if (height > full_height || width > full_width)
        return env_fail_null(env, TJ_ERROR_ARGUMENT,
                             "cannot crop %" PRId64 "x%" PRId64 " out of %" PRId64 "x%" PRId64
                             " (height by width); resize it first",
                             height, width, full_height, full_width);
    bool last = options->channels_last;
    Array *tensor =
        array_new(env, options->dtype ? options->dtype : TJ_FLOAT32, 4,
                  last ? (int64_t[]){1, height, width, channels} : (int64_t[]){1, channels, height, width});
    int64_t top = crop_start(full_height - height), left = crop_start(full_width - width);
    for (int64_t place = 0; tensor && place < height * width; place++) {
        int64_t source = (top + place / width) * full_width + left + place % width;
        for (int64_t channel = 0; channel < channels; channel++) {
            uint8_t byte = ((const uint8_t *)pixels->data)[source * channels + channel];
            element_from_double(tensor->dtype, tensor->data,
                                last ? place * channels + channel : channel * height * width + place,
                                normalize(byte, channel, options));
        }
    }
    return tensor;
}

Array *picture_read(Env *env, Blob *blob, const tj_picture_options *options) {
    const char *fault = options_fault(options);
    if (fault) env_fail(env, TJ_ERROR_ARGUMENT, "%s", fault);
    bool is_jpeg = blob->size > 0 && blob->bytes[0] == 0xff;
    int orientation = ORIENTATION_UPRIGHT;
    Array *stored = fault ? NULL : (is_jpeg ? pixels_from_jpeg : pixels_from_png)(env, blob, &orientation);
    if (options->orientation) orientation = (int)options->orientation;
    Array *decoded = stored ? pixels_upright(env, stored, orientation) : NULL;
    array_release(stored);
    Array *converted = decoded && options->channels == 1 ? to_grey(env, decoded) : array_retain(decoded);
    array_release(decoded);
    Array *resized = converted ? resize(env, converted, options) : NULL;
    array_release(converted);
    Array *tensor = resized ? crop_to_tensor(env, resized, options) : NULL;
    array_release(resized);
    return tensor;
}
