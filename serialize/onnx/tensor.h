/* Turning ONNX's tensor messages into arrays. */
#pragma once

#include "serialize/onnx/schema.h"
#include "support/file.h"
#include "support/map.h"
#include "support/vec.h"

/* Where the data of a file's tensors lies. Set the first fields, and end with tensor_source_close. */
typedef struct TensorSource {
    Arena *arena;
    Blob *blob;            /* what the messages were unpacked from */
    const char *path;      /* of that file, or NULL to refuse external data */
    bool may_be_unaligned; /* large floats then stay where they lie: see array_is_aligned */
    Map files_by_location;
    VEC(Blob *) files;
} TensorSource;

void tensor_source_close(TensorSource *source);

/* Finds the bytes of a tensor with external data, and the mapped file that holds them. Only regular files in
 * the model's folder, or below it, are opened. */
bool tensor_source_locate(TensorSource *source, const Onnx__TensorProto *tensor, uint64_t size, Blob **file,
                          Bytes *bytes);

/* Both give a new reference. */
Array *array_of_tensor(TensorSource *source, const Onnx__TensorProto *tensor);
Array *array_of_sparse_tensor(TensorSource *source, const Onnx__SparseTensorProto *sparse);
