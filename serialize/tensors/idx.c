/* Reading IDX. A gzipped file is inflated straight into its array. */
#include "serialize/tensors/idx.h"

#include "serialize/reading/inflating.h"
#include "serialize/reading/reading.h"

#include <limits.h>
#include <string.h>

enum {
    WORD_SIZE = 4,
    GZIP_WINDOW = 16 + MAX_WBITS, /* zlib's way to ask for a gzip wrapper */
};

typedef struct Source {
    Env *env;
    const uint8_t *at, *end;
    bool gzipped;
    bool between_members; /* of a gzip file, which may have several */
    z_stream stream;
} Source;

static tj_dtype dtype_of_code(uint8_t code) {
    static const tj_dtype dtypes[] = {[0x08] = TJ_UINT8, [0x09] = TJ_INT8,    [0x0b] = TJ_INT16,
                                      [0x0c] = TJ_INT32, [0x0d] = TJ_FLOAT32, [0x0e] = TJ_FLOAT64};
    return code < COUNT_OF(dtypes) ? dtypes[code] : TJ_DTYPE_DEFAULT;
}

bool idx_has_magic(const uint8_t *bytes) {
    return bytes[0] == 0 && bytes[1] == 0 && dtype_of_code(bytes[2]) != TJ_DTYPE_DEFAULT;
}

static unsigned at_most_unsigned(size_t size) {
    return size < UINT_MAX ? (unsigned)size : UINT_MAX;
}

static size_t inflate_up_to(Source *source, uint8_t *bytes, size_t size) {
    z_stream *stream = &source->stream;
    stream->next_out = bytes;
    while (stream->next_out < bytes + size && !(source->between_members && source->at == source->end)) {
        stream->next_in = source->at;
        stream->avail_in = at_most_unsigned((size_t)(source->end - source->at));
        stream->avail_out = at_most_unsigned((size_t)(bytes + size - stream->next_out));
        int status = inflate(stream, Z_NO_FLUSH);
        source->at = stream->next_in;
        source->between_members = status == Z_STREAM_END;
        if (source->between_members) status = inflateReset(stream);
        if (status == Z_OK) continue;
        env_fail(source->env, TJ_ERROR_FORMAT, "the gzipped data is %s%s",
                 stream->msg ? "damaged: " : "cut short", stream->msg ? stream->msg : "");
        break;
    }
    return (size_t)(stream->next_out - bytes);
}

static size_t read_up_to(Source *source, void *bytes, size_t size) {
    if (source->gzipped) return inflate_up_to(source, bytes, size);
    if (size > (size_t)(source->end - source->at)) size = (size_t)(source->end - source->at);
    memcpy(bytes, source->at, size);
    source->at += size;
    return size;
}

static bool read_exactly(Source *source, void *bytes, size_t size, const char *part) {
    if (read_up_to(source, bytes, size) == size) return !env_failed(source->env);
    return env_fail(source->env, TJ_ERROR_FORMAT, "the file is cut short within its IDX %s", part);
}

static Array *new_declared_array(Source *source) {
    Env *env = source->env;
    uint8_t word[WORD_SIZE];
    if (!read_exactly(source, word, sizeof word, "header")) return NULL;
    tj_dtype dtype = dtype_of_code(word[2]);
    int rank = word[3];
    if (!idx_has_magic(word)) env_fail(env, TJ_ERROR_FORMAT, "the file holds something other than IDX data");
    if (rank > TJ_MAX_RANK)
        env_fail(env, TJ_ERROR_LIMIT, "a tensor has at most %d axes, not %d", TJ_MAX_RANK, rank);

    int64_t shape[TJ_MAX_RANK], count;
    for (int axis = 0; axis < rank && !env_failed(env) && read_exactly(source, word, sizeof word, "header");
         axis++)
        shape[axis] = (int64_t)read_big_endian(word, sizeof word);
    if (env_failed(env) || !shape_count(env, rank, shape, &count)) return NULL;

    /* Before allocating what the header asks for, see that the file can hold it. */
    size_t left = (size_t)(source->end - source->at);
    if (!source->gzipped && !check_data_size(env, dtype, rank, shape, left)) return NULL;
    if ((uint64_t)count * tj_dtype_size(dtype) / GREATEST_DEFLATE_RATIO > left)
        return env_fail_null(env, TJ_ERROR_FORMAT, "the file is cut short: it cannot hold %s",
                             shape_label(rank, shape).text);
    return array_new(env, dtype, rank, shape);
}

Array *idx_read(Env *env, Blob *blob) {
    Source source = {.env = env, .at = blob->bytes, .end = blob->bytes + blob->size};
    source.gzipped = blob->size >= 2 && memcmp(blob->bytes, GZIP_MAGIC, 2) == 0;
    source.stream = inflating_stream(env);
    if (source.gzipped && inflateInit2(&source.stream, GZIP_WINDOW) != Z_OK)
        return env_fail_null(env, TJ_ERROR_INTERNAL, "zlib %s did not start", zlibVersion());
    Array *array = new_declared_array(&source);
    /* Reading past the data is also what checks gzip's CRC. */
    if (array && read_exactly(&source, array->data, array_bytes(array), "data") &&
        read_up_to(&source, &(char){0}, 1))
        env_fail(env, TJ_ERROR_FORMAT, "more data follows the %s that the header declares",
                 array_label(array).text);
    if (source.gzipped) inflateEnd(&source.stream);
    if (env_failed(env)) {
        array_release(array);
        return NULL;
    }
    swap_byte_order(array);
    return array;
}
