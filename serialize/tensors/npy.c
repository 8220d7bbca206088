/* Reading and writing .npy, as numpy.lib.format specifies it. */
#include "serialize/tensors/npy.h"

#include "serialize/reading/reading.h"
#include "serialize/reading/scanner.h"

#include <inttypes.h>
#include <string.h>

enum { MAGIC_SIZE = sizeof NPY_MAGIC - 1, VERSION_SIZE = 2, LATEST_VERSION = 3, NPY_ALIGNMENT = 64 };

static const char *const type_codes[DTYPE_END] = {
    [TJ_FLOAT16] = "f2",   [TJ_FLOAT32] = "f4",     [TJ_FLOAT64] = "f8", [TJ_BOOL] = "b1",
    [TJ_INT8] = "i1",      [TJ_INT16] = "i2",       [TJ_INT32] = "i4",   [TJ_INT64] = "i8",
    [TJ_UINT8] = "u1",     [TJ_UINT16] = "u2",      [TJ_UINT32] = "u4",  [TJ_UINT64] = "u8",
    [TJ_COMPLEX64] = "c8", [TJ_COMPLEX128] = "c16",
};

typedef struct Header {
    tj_dtype dtype;
    bool big_endian, fortran_order;
    int rank;
    int64_t shape[TJ_MAX_RANK];
} Header;

/* ---- The header's dict */

static bool parse_quoted(Scanner *scanner, Span *content) {
    char quote = scan_peek(scanner);
    const char *close = NULL;
    if (quote == '\'' || quote == '"')
        close = memchr(scanner->at + 1, quote, (size_t)(scanner->end - scanner->at - 1));
    if (!close) return scan_expected(scanner, "a string");
    *content = (Span){scanner->at + 1, (size_t)(close - scanner->at - 1)};
    scanner->at = close + 1;
    return true;
}

static const char *what_type_holds(char letter) {
    switch (letter) {
    case 'O': return "pickled Python objects";
    case 'c': return "wider complex numbers";
    case 'U':
    case 'S': return "strings";
    case 'M':
    case 'm': return "dates or times";
    default: return "elements";
    }
}

static bool parse_descr(Scanner *scanner, Header *header) {
    Env *env = scanner->arena->env;
    if (scan_peek(scanner) == '[')
        return env_fail(env, TJ_ERROR_UNSUPPORTED,
                        "the array holds records; save each field as an array of its own");
    Span descr = {"", 0};
    if (!parse_quoted(scanner, &descr)) return false;
    bool has_order = descr.length && descr.at[0] && strchr("<>|=", descr.at[0]);
    Span code = {descr.at + has_order, descr.length - has_order};
    header->big_endian = has_order && descr.at[0] == '>';
    for (header->dtype = 0; (int)header->dtype < DTYPE_END; header->dtype++)
        if (type_codes[header->dtype] && span_is(code, type_codes[header->dtype])) return true;
    return env_fail(env, TJ_ERROR_UNSUPPORTED, "the array holds %s of type '%s'; convert it with astype",
                    what_type_holds(code.length ? code.at[0] : '\0'), span_label(descr).text);
}

static bool parse_order(Scanner *scanner, Header *header) {
    header->fortran_order = scan_if_word(scanner, "True");
    return header->fortran_order || scan_if_word(scanner, "False") || scan_expected(scanner, "True or False");
}

static bool parse_shape(Scanner *scanner, Header *header) {
    scan_mark(scanner, '(');
    for (header->rank = 0; scan_item(scanner, header->rank, ')'); header->rank++) {
        if (header->rank == TJ_MAX_RANK)
            return env_fail(scanner->arena->env, TJ_ERROR_LIMIT, "a tensor has at most %d axes", TJ_MAX_RANK);
        Span extent = scan_word(scanner, "-");
        if (extent.length && extent.at[extent.length - 1] == 'L') extent.length--; /* Python 2's long */
        if (!span_to_int(extent, &header->shape[header->rank])) {
            scanner->at = extent.at;
            return scan_expected(scanner, "an extent");
        }
    }
    return scanner_ok(scanner);
}

static bool parse_header(Scanner *scanner, Header *header) {
    static const struct {
        const char *key;
        bool (*parse)(Scanner *, Header *);
    } entries[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};
    bool seen[COUNT_OF(entries)] = {false};
    scan_mark(scanner, '{');
    Span key = {"", 0};
    for (int count = 0; scan_item(scanner, count, '}') && parse_quoted(scanner, &key); count++) {
        int i = 0;
        while (i < COUNT_OF(entries) && !span_is(key, entries[i].key))
            i++;
        if (i == COUNT_OF(entries))
            return scan_fail(scanner, key.at, "unknown key '%s'", span_label(key).text);
        seen[i] = scan_mark(scanner, ':') && entries[i].parse(scanner, header);
    }
    for (int i = 0; i < COUNT_OF(entries); i++)
        if (!seen[i]) return scan_fail(scanner, scanner->at, "'%s' is missing", entries[i].key);
    return scanner_ok(scanner) && (scan_at_end(scanner) || scan_expected(scanner, "nothing after the dict"));
}

/* Gives the offset of the data, or zero. */
static size_t read_header(Env *env, const Blob *blob, Header *header) {
    if (blob->size < MAGIC_SIZE + VERSION_SIZE || memcmp(blob->bytes, NPY_MAGIC, MAGIC_SIZE) != 0)
        return env_fail(env, TJ_ERROR_FORMAT, "the file does not start as a .npy file does");
    int version = blob->bytes[MAGIC_SIZE], length_size = version == 1 ? 2 : 4;
    if (version < 1 || version > LATEST_VERSION)
        return env_fail(env, TJ_ERROR_UNSUPPORTED, "this is .npy version %d; the known ones are 1 to %d",
                        version, LATEST_VERSION);
    size_t start = MAGIC_SIZE + VERSION_SIZE + (size_t)length_size;
    uint64_t length =
        blob->size < start ? 0 : read_little_endian(blob->bytes + start - length_size, length_size);
    if (start + length > blob->size)
        return env_fail(env, TJ_ERROR_FORMAT, "the file is cut short within its .npy header");
    Arena unused = {.env = env};
    Scanner scanner = scanner_over(&unused, blob->bytes + start, length);
    if (parse_header(&scanner, header)) return start + length;
    return env->error.status == TJ_ERROR_FORMAT && env_locate(env, "the .npy header");
}

/* ---- The data */

static Array *read_data(Env *env, Blob *blob, const Header *header, const uint8_t *data) {
    if (!header->fortran_order && !header->big_endian)
        return array_in_blob(env, header->dtype, header->rank, header->shape, blob, data);
    /* In Fortran order, the first axis is the one that changes fastest. */
    int64_t strides[TJ_MAX_RANK];
    for (int axis = 0; axis < header->rank; axis++)
        strides[axis] = axis ? strides[axis - 1] * header->shape[axis - 1] : 1;
    Array *array = header->fortran_order
                       ? array_gather(env, header->dtype, header->rank, header->shape, data, strides)
                       : array_from(env, header->dtype, header->rank, header->shape, data);
    if (!array) return NULL;
    if (header->big_endian) swap_byte_order(array);
    return array;
}

Array *npy_read(Env *env, Blob *blob) {
    Header header = {0};
    size_t start = read_header(env, blob, &header);
    if (!start || !check_data_size(env, header.dtype, header.rank, header.shape, blob->size - start))
        return NULL;
    /* The codes are checked as they lie in the file, since a copy makes every true bool 1. */
    Array stored;
    uint8_t *data = (uint8_t *)blob->bytes + start;
    bool sound = array_borrow(&stored, env, header.dtype, header.rank, header.shape, data) &&
                 check_element_codes(env, &stored);
    return sound ? read_data(env, blob, &header, data) : NULL;
}

/* ---- Writing */

static void write_header(FileWriter *file, tj_dtype dtype, const Array *array) {
    SCRATCH_TEXT(dict, file->env);
    text_format(&dict, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                tj_dtype_size(dtype) == 1 ? '|' : '<', type_codes[dtype]);
    for (int axis = 0; axis < array->rank; axis++)
        text_format(&dict, "%s%" PRId64, axis ? ", " : "", array->shape[axis]);
    text_put(&dict, array->rank == 1 ? ",), }" : "), }");
    size_t used = MAGIC_SIZE + VERSION_SIZE + sizeof(uint16_t) + dict.length + 1;
    text_format(&dict, "%*s\n", (int)((NPY_ALIGNMENT - used % NPY_ALIGNMENT) % NPY_ALIGNMENT), "");
    file_write(file, NPY_MAGIC "\1\0", MAGIC_SIZE + VERSION_SIZE);
    file_write(file, &(uint16_t){(uint16_t)dict.length}, sizeof(uint16_t));
    file_write(file, dict.bytes, dict.length);
}

static void write_widened_bfloat16(FileWriter *file, const Array *array) {
    typedef uint16_t Unaligned __attribute__((aligned(1)));
    const Unaligned *halves = array->data;
    uint32_t piece[1024];
    for (int64_t done = 0; done < array->count;) {
        int count = 0;
        for (; count < COUNT_OF(piece) && done < array->count; count++, done++)
            piece[count] = (uint32_t)halves[done] << 16;
        file_write(file, piece, (size_t)count * sizeof *piece);
    }
}

bool npy_write(Env *env, const Array *array, const char *path) {
    tj_dtype dtype = array->dtype == TJ_BFLOAT16 ? TJ_FLOAT32 : array->dtype;
    if (!type_codes[dtype])
        return env_fail(env, TJ_ERROR_UNSUPPORTED, "%s: .npy cannot hold %s; write .pb instead", path,
                        tj_dtype_name(dtype));
    FileWriter file;
    if (!file_begin(&file, env, path)) return false;
    write_header(&file, dtype, array);
    if (dtype == array->dtype)
        file_write(&file, array->data, array_bytes(array));
    else
        write_widened_bfloat16(&file, array);
    return file_commit(&file);
}
