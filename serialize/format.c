/* Signatures of the formats that tracejit reads, and of those that are mistaken for them. */
#include "serialize/format.h"

#include "serialize/reading/reading.h"
#include "serialize/reading/scanner.h"
#include "serialize/reading/wire.h"
#include "serialize/tensors/idx.h"
#include "serialize/tensors/npy.h"
#include "serialize/tjm/tjm.h"

#include <string.h>
#include <strings.h>

enum { SNIFFED_BYTES = 1024, ZIP_NAME_OFFSET = 30, ZIP_NAME_LENGTH_OFFSET = 26 };

typedef struct Kind {
    Format format;
    const char *description;
} Kind;

typedef struct Signature {
    size_t offset, size;
    const char *bytes;
    Kind kind;
} Signature;

#define AT(offset, bytes) offset, sizeof(bytes) - 1, bytes
#define CONVERT_MODEL "; convert it to ONNX"
#define CONVERT_PICTURE "; convert it to PNG or JPEG"

static const Signature signatures[] = {
    {AT(0, TJM_MAGIC), {FORMAT_TJM, "a .tjm model"}},
    {AT(0, "\x89TJM"), {FORMAT_UNKNOWN, "a .tjm model that is cut short, or was copied as text"}},
    {AT(4, "\0\0\0\0{"), {FORMAT_SAFETENSORS, "a safetensors file, which holds tensors but no graph"}},
    {AT(0, NPY_MAGIC), {FORMAT_NPY, "a .npy array"}},
    {AT(0, "PK\3\4"), {FORMAT_TORCH, "a zip archive, such as a PyTorch file"}},
    {AT(0, "{\"graph_module\""), {FORMAT_EXPORTED, "a torch.export program without its weights"}},
    {AT(0, "\x89PNG\r\n\x1a\n"), {FORMAT_PICTURE, "a PNG picture"}},
    {AT(0, "\xff\xd8\xff"), {FORMAT_PICTURE, "a JPEG picture"}},
    {AT(0, GZIP_MAGIC), {FORMAT_IDX, "a gzipped file; unpack it"}},
    {AT(0, "GGUF"), {FORMAT_UNKNOWN, "a GGUF model" CONVERT_MODEL}},
    {AT(4, "TFL3"), {FORMAT_UNKNOWN, "a TensorFlow Lite model" CONVERT_MODEL}},
    {AT(4, "ORTM"), {FORMAT_UNKNOWN, "an ONNX Runtime .ort model; use the .onnx file that it was made from"}},
    {AT(4, "ET12"), {FORMAT_UNKNOWN, "an ExecuTorch program; export the model to ONNX instead"}},
    {AT(0, "\x89HDF"), {FORMAT_UNKNOWN, "an HDF5 file, such as a Keras model" CONVERT_MODEL}},
    {AT(0, "\x80\x02\x8a\x0a\x6c\xfc"), {FORMAT_TORCH, "a file from torch.save"}},
    {AT(0, "\x80\x04\x95"), {FORMAT_UNKNOWN, "a Python pickle, which only Python can load"}},
    {AT(0, "\x80\x05\x95"), {FORMAT_UNKNOWN, "a Python pickle, which only Python can load"}},
    {AT(0, "version https://git-lfs"),
     {FORMAT_UNKNOWN, "a Git LFS pointer; fetch the file with `git lfs pull`"}},
    {AT(0, "GIF8"), {FORMAT_UNKNOWN, "a GIF picture" CONVERT_PICTURE}},
    {AT(8, "WEBP"), {FORMAT_UNKNOWN, "a WebP picture" CONVERT_PICTURE}},
    {AT(4, "ftyphei"), {FORMAT_UNKNOWN, "a HEIC picture" CONVERT_PICTURE}},
    {AT(4, "ftypavif"), {FORMAT_UNKNOWN, "an AVIF picture" CONVERT_PICTURE}},
    {AT(0, "II*\0"), {FORMAT_UNKNOWN, "a TIFF picture" CONVERT_PICTURE}},
    {AT(0, "MM\0*"), {FORMAT_UNKNOWN, "a TIFF picture" CONVERT_PICTURE}},
    {AT(0, "\xfd"
           "7zXZ"),
     {FORMAT_UNKNOWN, "an xz file; unpack it"}},
    {AT(0, "\x28\xb5\x2f\xfd"), {FORMAT_UNKNOWN, "a zstd file; unpack it"}},
    {AT(4, "1AY&SY"), {FORMAT_UNKNOWN, "a bzip2 file; unpack it"}},
    {AT(0, "\x7f"
           "ELF"),
     {FORMAT_UNKNOWN, "a program or an object file"}},
    {AT(0, "\xff\xfe"), {FORMAT_UNKNOWN, "UTF-16 text; save it as UTF-8"}},
    {AT(0, "\xfe\xff"), {FORMAT_UNKNOWN, "UTF-16 text; save it as UTF-8"}},
};

static bool has_bytes(const Blob *blob, size_t offset, const char *bytes, size_t size) {
    return blob->size >= offset + size && memcmp(blob->bytes + offset, bytes, size) == 0;
}

static bool is_npz(const Blob *blob) {
    if (!has_bytes(blob, 0, "PK\3\4", 4) || blob->size < ZIP_NAME_OFFSET) return false;
    uint64_t first_name_end = ZIP_NAME_OFFSET + read_little_endian(blob->bytes + ZIP_NAME_LENGTH_OFFSET, 2);
    return has_bytes(blob, first_name_end - 4, ".npy", 4);
}

static bool is_text(const Blob *blob) {
    for (size_t i = 0; i < blob->size && i < SNIFFED_BYTES; i++)
        if (blob->bytes[i] < ' ' && (blob->bytes[i] < '\t' || blob->bytes[i] > '\r')) return false;
    return true;
}

/* Whether some line defines a function, a class or the variable `model`. */
static bool defines_script_entry(const Blob *blob, Scanner scanner) {
    static const char *const starts[] = {"def ", "class ", "model =", "model="};
    for (const char *line = scanner.at, *end = scanner.end; line;) {
        for (int i = 0; i < COUNT_OF(starts); i++)
            if (has_bytes(blob, (size_t)(line - (const char *)blob->bytes), starts[i], strlen(starts[i])))
                return true;
        const char *newline = memchr(line, '\n', (size_t)(end - line));
        line = newline ? newline + 1 : NULL;
    }
    return false;
}

static Kind kind_of_text(const Blob *blob) {
    Scanner scanner = scanner_over(NULL, blob->bytes, blob->size);
    char first = scan_peek(&scanner);
    if (first == '<') return (Kind){FORMAT_UNKNOWN, "HTML or XML, such as a download's error page"};
    if (first == '{' || first == '[') return (Kind){FORMAT_UNKNOWN, "JSON"};
    if (scan_if_word(&scanner, "tjir") || scan_if_word(&scanner, "graph"))
        return (Kind){FORMAT_TJIR, "a .tjir model"};
    if (defines_script_entry(blob, scanner)) return (Kind){FORMAT_SCRIPT, "Python source"};
    return (Kind){FORMAT_UNKNOWN, "text of another kind"};
}

/* Neither ONNX message has a signature, but field 2 is a number in a tensor and a string in a model, and only
 * a model has both a number in field 1, its version, and no number in field 2. */
static Kind kind_of_message(const Blob *blob) {
    enum { VERSION_OR_DIMS = 1, DATA_TYPE_OR_PRODUCER = 2, GRAPH = 7, OPSET = 8 };
    Bytes rest = {blob->bytes, blob->size};
    bool versioned = false, has_model_part = false, whole = true;
    for (WireField field; whole && rest.size;) {
        Bytes start = rest;
        uint64_t tag;
        if (!wire_take_varint(&start, &tag)) break;
        whole = wire_take_field(&rest, &field);
        uint64_t number = tag >> 3, type = tag & 7;
        if (whole && number == DATA_TYPE_OR_PRODUCER && type == WIRE_VARINT && !has_model_part)
            return (Kind){FORMAT_TENSOR_PROTO, "an ONNX tensor"};
        versioned |= number == VERSION_OR_DIMS && type == WIRE_VARINT;
        has_model_part |=
            type == WIRE_BYTES && (number == DATA_TYPE_OR_PRODUCER || number == GRAPH || number == OPSET);
    }
    if (versioned && has_model_part) return (Kind){FORMAT_ONNX, "an ONNX model"};
    return (Kind){FORMAT_UNKNOWN, "in no format that tracejit knows"};
}

static Kind kind_of(const Blob *blob) {
    if (blob->size == 0) return (Kind){FORMAT_UNKNOWN, "empty"};
    if (is_npz(blob)) return (Kind){FORMAT_UNKNOWN, "a .npz archive; unzip it to get its .npy files"};
    for (int i = 0; i < COUNT_OF(signatures); i++)
        if (has_bytes(blob, signatures[i].offset, signatures[i].bytes, signatures[i].size))
            return signatures[i].kind;
    if (blob->size >= 4 && idx_has_magic(blob->bytes)) return (Kind){FORMAT_IDX, "an IDX array"};
    return is_text(blob) ? kind_of_text(blob) : kind_of_message(blob);
}

Format format_of(const Blob *blob) {
    return kind_of(blob).format;
}

void *format_refuse(Env *env, const Blob *blob, const char *wanted) {
    return env_fail_null(env, TJ_ERROR_FORMAT, "expected %s, but this file is %s", wanted,
                         kind_of(blob).description);
}

Format format_of_path(const char *path) {
    static const struct {
        const char *ending;
        Format format;
    } endings[] = {{".tjm", FORMAT_TJM},   {".tjir", FORMAT_TJIR},
                   {".onnx", FORMAT_ONNX}, {".safetensors", FORMAT_SAFETENSORS},
                   {".npy", FORMAT_NPY},   {".pb", FORMAT_TENSOR_PROTO}};
    const char *ending = strrchr(path, '.');
    for (int i = 0; ending && i < COUNT_OF(endings); i++)
        if (strcasecmp(ending, endings[i].ending) == 0) return endings[i].format;
    return FORMAT_UNKNOWN;
}
