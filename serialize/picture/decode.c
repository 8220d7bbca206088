/* Decoding with stb_image, compiled in privately with only its PNG and JPEG readers. */
#include "serialize/picture/pixels.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

enum {
    RGB = 3,
    MOST_BYTES_PER_PIXEL = 16, /* in one buffer: 16-bit RGBA, in a buffer that grows by doubling */
    BLOCK_MARGIN = 32,         /* JPEG pads each side to whole blocks */
    BUFFER_ALLOWANCE = 1 << 20,
};

typedef struct Decoding {
    Env *env;
    size_t largest_buffer; /* a PNG's stream could otherwise inflate to far more than its pixels */
} Decoding;

/* stb_image passes no context to its allocator. This is set only while the thread is in pixels_decode. */
static _Thread_local Decoding *decoding;

static void *reallocate(void *old, size_t old_size, size_t size) {
    if (size > decoding->largest_buffer) {
        env_fail(decoding->env, TJ_ERROR_FORMAT, "the picture is damaged: it holds more data than its size needs");
        return NULL;
    }
    /* Zeroed, since a damaged file can leave parts unwritten. */
    void *memory = env_alloc(decoding->env, size, 1);
    if (memory && old) {
        memcpy(memory, old, old_size < size ? old_size : size);
        env_free(decoding->env, old);
    }
    return memory;
}

#define STBI_MALLOC(size) reallocate(NULL, 0, size)
#define STBI_REALLOC_SIZED(memory, old_size, size) reallocate(memory, old_size, size)
#define STBI_FREE(memory) env_free(decoding->env, memory)
#define STBI_ASSERT(condition) ((void)0)
#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
/* It declares functions that it does not define, which is reported at the end of this file. */
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_image.h>

bool check_picture_size(Env *env, int64_t height, int64_t width) {
    if (height <= MAX_PICTURE_SIDE && width <= MAX_PICTURE_SIDE && height * width <= MAX_PICTURE_PIXELS) return true;
    return env_fail(env, TJ_ERROR_LIMIT, "a picture %" PRId64 " wide and %" PRId64 " high is past the limit of %d pixels, or %d a side",
                    width, height, MAX_PICTURE_PIXELS, MAX_PICTURE_SIDE);
}

static Array *decode(Env *env, const uint8_t *bytes, int size) {
    int width, height, channels;
    if (!stbi_info_from_memory(bytes, size, &width, &height, &channels)) {
        env_fail(env, TJ_ERROR_FORMAT, "the picture's header is damaged, or it is a JPEG of a rare kind (12-bit, "
                                       "lossless or arithmetic)");
        return NULL;
    }
    if (!check_picture_size(env, height, width)) return NULL;
    decoding->largest_buffer += (size_t)(height + BLOCK_MARGIN) * (size_t)(width + BLOCK_MARGIN) * MOST_BYTES_PER_PIXEL;
    uint8_t *decoded = stbi_load_from_memory(bytes, size, &width, &height, &channels, RGB);
    if (!decoded) env_fail(env, TJ_ERROR_FORMAT, "the picture is cut short or damaged");
    Array *pixels = env_failed(env) ? NULL : array_from(env, TJ_UINT8, 3, (int64_t[]){height, width, RGB}, decoded);
    stbi_image_free(decoded);
    return pixels;
}

Array *pixels_decode(Env *env, const Blob *blob) {
    if (blob->size > INT_MAX) {
        env_fail(env, TJ_ERROR_LIMIT, "a picture file may have at most 2 GiB");
        return NULL;
    }
    decoding = &(Decoding){env, BUFFER_ALLOWANCE + 2 * blob->size};
    Array *pixels = decode(env, blob->bytes, (int)blob->size);
    decoding = NULL;
    return pixels;
}
