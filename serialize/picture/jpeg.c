/* Decoding JPEG with libjpeg, as Pillow does. It reports an error by a long jump, and its working memory
 * comes from malloc, since it cannot be given an allocator. */
#include "serialize/picture/pixels.h"

#include <setjmp.h>
#include <stdio.h> /* jpeglib.h needs it first */
#include <string.h>

#include <jerror.h>
#include <jpeglib.h>

enum { CMYK_CHANNELS = 4 };

/* What changes after setjmp lives here, in the caller's frame. */
typedef struct Decoder {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    Env *env;
    Array *pixels;
    int orientation;
} Decoder;

static void on_error(j_common_ptr jpeg) {
    Decoder *decoder = (Decoder *)jpeg;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    env_fail(decoder->env, jpeg->err->msg_code == JERR_OUT_OF_MEMORY ? TJ_ERROR_MEMORY : TJ_ERROR_FORMAT,
             "the JPEG cannot be read: %s", message);
    longjmp(decoder->escape, 1);
}

/* libjpeg only warns of lost data, and fills in grey. The warnings that cameras' files draw lose nothing. */
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                    code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) on_error(jpeg);
}

/* A scan can take a few bytes and cost a pass over the whole picture. */
static void on_progress(j_common_ptr jpeg) {
    Decoder *decoder = (Decoder *)jpeg;
    if (decoder->jpeg.input_scan_number <= MAX_JPEG_SCANS) return;
    env_fail(decoder->env, TJ_ERROR_LIMIT, "the JPEG has more than %d scans", MAX_JPEG_SCANS);
    longjmp(decoder->escape, 1);
}

/* Reads an APP1 marker where it lies, since libjpeg takes quadratic time to save many. They also hold XMP. */
static boolean on_app1(j_decompress_ptr jpeg) {
    static const char start[] = "Exif\0";
    enum { LENGTH_BYTES = 2, HEADER_BYTES = LENGTH_BYTES + sizeof start };
    Decoder *decoder = (Decoder *)jpeg;
    const uint8_t *bytes = jpeg->src->next_input_byte;
    size_t left = jpeg->src->bytes_in_buffer;
    size_t size = left < LENGTH_BYTES ? SIZE_MAX : (size_t)bytes[0] << 8 | bytes[1];
    if (size > left) ERREXIT(jpeg, JERR_INPUT_EOF);
    if (!decoder->orientation && size >= HEADER_BYTES &&
        memcmp(bytes + LENGTH_BYTES, start, sizeof start) == 0)
        decoder->orientation = exif_orientation(bytes + HEADER_BYTES, size - HEADER_BYTES);
    jpeg->src->skip_input_data(jpeg, size < LENGTH_BYTES ? LENGTH_BYTES : (long)size);
    return TRUE;
}

static void decode(Decoder *decoder, const Blob *blob) {
    struct jpeg_decompress_struct *jpeg = &decoder->jpeg;
    if (setjmp(decoder->escape)) return;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &decoder->progress;
    jpeg_mem_src(jpeg, blob->bytes, blob->size);
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, on_app1);
    jpeg_read_header(jpeg, TRUE);
    int channels = jpeg->num_components == CMYK_CHANNELS ? CMYK_CHANNELS : RGB_CHANNELS;
    jpeg->out_color_space = channels == CMYK_CHANNELS ? JCS_CMYK : JCS_RGB;
    decoder->pixels = pixels_new(decoder->env, jpeg->image_height, jpeg->image_width, channels);
    if (!decoder->pixels) return;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        uint8_t *row =
            (uint8_t *)decoder->pixels->data + (size_t)jpeg->output_scanline * jpeg->output_width * channels;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    jpeg_finish_decompress(jpeg);
}

/* The inks are stored inverted, as Adobe's programs write them. */
static Array *inks_to_rgb(Env *env, const Array *inks) {
    Array *pixels = pixels_new(env, inks->shape[0], inks->shape[1], RGB_CHANNELS);
    for (int64_t i = 0; pixels && i < pixels->count; i++) {
        const uint8_t *ink = (const uint8_t *)inks->data + i / RGB_CHANNELS * CMYK_CHANNELS;
        ((uint8_t *)pixels->data)[i] =
            (uint8_t)((ink[i % RGB_CHANNELS] * ink[CMYK_CHANNELS - 1] + UINT8_MAX / 2) / UINT8_MAX);
    }
    return pixels;
}

Array *pixels_from_jpeg(Env *env, const Blob *blob, int *orientation) {
    Decoder decoder = {.env = env, .progress = {.progress_monitor = on_progress}};
    decoder.jpeg.err = jpeg_std_error(&decoder.errors);
    decoder.errors.error_exit = on_error;
    decoder.errors.emit_message = on_message;
    decode(&decoder, blob);
    jpeg_destroy_decompress(&decoder.jpeg);
    *orientation = decoder.orientation ? decoder.orientation : ORIENTATION_UPRIGHT;
    AUTO_RELEASE Array *pixels = decoder.pixels;
    if (env_failed(env)) return NULL;
    return pixels->shape[2] == RGB_CHANNELS ? array_retain(pixels) : inks_to_rgb(env, pixels);
}
