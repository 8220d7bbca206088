/* Checks and conversions of what readers find in files. */
#include "serialize/reading/reading.h"

#include <inttypes.h>

bool refuse_expansion(Env *env, const char *what) {
    return env_fail(env, TJ_ERROR_LIMIT, "%s would take over %d times the file's size in memory", what,
                    MAX_READING_EXPANSION);
}

bool blame_the_file(Env *env) {
    if (env->error.status == TJ_ERROR_ARGUMENT || env->error.status == TJ_ERROR_INTERNAL)
        env->error.status = TJ_ERROR_FORMAT;
    return false;
}

Model *finish_reading(Env *env, Model *model) {
    if (env_failed(env)) blame_the_file(env);
    return shared_keep_if(!env_failed(env), model);
}

bool check_data_size(Env *env, tj_dtype dtype, int rank, const int64_t *shape, uint64_t size) {
    int64_t count;
    if (!shape_count(env, rank, shape, &count)) return blame_the_file(env);
    uint64_t needed = (uint64_t)count * tj_dtype_size(dtype);
    return size == needed ||
           env_fail(env, TJ_ERROR_FORMAT, "the data is %s: %s%s takes %" PRIu64 " bytes, not %" PRIu64,
                    size < needed ? "cut short" : "too long", dtype_short_name(dtype),
                    shape_label(rank, shape).text, needed, size);
}

bool check_element_codes(Env *env, const Array *array) {
    int bits = array->dtype == TJ_BOOL ? 1 : dtype_bits(array->dtype);
    if (bits >= 8) return true;
    const uint8_t *codes = array->data;
    for (int64_t i = 0; i < array->count; i++)
        if (codes[i] >> bits)
            return env_fail(env, TJ_ERROR_FORMAT, "element %" PRId64 " is %d, which is no %s", i, codes[i],
                            tj_dtype_name(array->dtype));
    return true;
}

const char *port_kind_name(PortKind kind) {
    static const char *const names[] = {[PORT_ARGUMENT] = "argument",
                                        [PORT_PARAMETER] = "parameter",
                                        [PORT_BUFFER] = "buffer",
                                        [PORT_RANDOM] = "random"};
    return names[kind];
}

uint64_t read_little_endian(const uint8_t *bytes, int size) {
    uint64_t value = 0;
    for (int i = size - 1; i >= 0; i--)
        value = value << 8 | bytes[i];
    return value;
}

uint64_t read_big_endian(const uint8_t *bytes, int size) {
    uint64_t value = 0;
    for (int i = 0; i < size; i++)
        value = value << 8 | bytes[i];
    return value;
}

void swap_byte_order(Array *array) {
    size_t size = tj_dtype_size(dtype_of_parts(array->dtype));
    for (size_t offset = 0; offset < array_bytes(array); offset += size) {
        uint8_t *element = (uint8_t *)array->data + offset;
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            uint8_t byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
    }
}
