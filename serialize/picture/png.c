/* Decoding PNG with libpng, which reports an error by a long jump. */
#include "serialize/picture/pixels.h"

#include <png.h>
#include <string.h>

/* What changes after setjmp lives here, in the caller's frame. */
typedef struct Decoder {
    Env *env;
    const Blob *blob;
    size_t offset;
    Array *pixels;
} Decoder;

static void *allocate(png_structp png, png_alloc_size_t size) {
    return env_alloc(png_get_mem_ptr(png), size, 1);
}

static void release(png_structp png, void *memory) {
    env_free(png_get_mem_ptr(png), memory);
}

static void on_error(png_structp png, const char *message) {
    env_fail(png_get_error_ptr(png), TJ_ERROR_FORMAT, "the PNG is damaged: %s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *message) {
    (void)png, (void)message;
}

static void read_bytes(png_structp png, uint8_t *bytes, size_t size) {
    Decoder *decoder = png_get_io_ptr(png);
    if (size > decoder->blob->size - decoder->offset) png_error(png, "it is cut short");
    memcpy(bytes, decoder->blob->bytes + decoder->offset, size);
    decoder->offset += size;
}

static void decode(Decoder *decoder, png_structp png, png_infop info) {
    if (setjmp(png_jmpbuf(png))) return;
    png_set_read_fn(png, decoder, read_bytes);
    /* Text and colour profiles are of no use here, and can inflate to any size. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_read_info(png, info);
    int64_t height = png_get_image_height(png, info), width = png_get_image_width(png, info);
    decoder->pixels = pixels_new(decoder->env, height, width, RGB_CHANNELS);
    if (!decoder->pixels) return;
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_rowbytes(png, info) != (size_t)width * RGB_CHANNELS)
        png_error(png, "it does not convert to RGB");
    for (int pass = 0; pass < passes; pass++)
        for (int64_t row = 0; row < height; row++)
            png_read_row(png, (uint8_t *)decoder->pixels->data + row * width * RGB_CHANNELS, NULL);
    png_read_end(png, info);
}

Array *pixels_from_png(Env *env, const Blob *blob, int *orientation) {
    Decoder decoder = {env, blob};
    png_structp png =
        png_create_read_struct_2(PNG_LIBPNG_VER_STRING, env, on_error, on_warning, env, allocate, release);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    if (info)
        decode(&decoder, png, info);
    else
        env_fail(env, TJ_ERROR_INTERNAL, "libpng %s did not start", png_get_libpng_ver(NULL));
    png_uint_32 exif_size = 0;
    png_bytep exif = NULL;
    png_get_eXIf_1(png, info, &exif_size, &exif);
    *orientation = exif_orientation(exif, exif_size);
    png_destroy_read_struct(&png, &info, NULL);
    return shared_keep_if(!env_failed(env), decoder.pixels);
}
