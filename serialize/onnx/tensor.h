/* Turning ONNX's tensor messages into arrays. */
#pragma once

#include "serialize/onnx/external.h"
#include "serialize/onnx/schema.h"

/* Where the data of a file's tensors lies. */
typedef struct TensorSource {
    Arena *arena;
    Blob *blob;              /* what the messages were unpacked from */
    ExternalFiles *external; /* NULL to refuse external data */
    bool may_be_unaligned;   /* large floats then stay where they lie: see array_is_aligned */
} TensorSource;

/* Finds the bytes of a tensor with external data, and the blob that holds them. Only regular files that are
 * named in the model's folder, or below it, are opened. */
bool tensor_source_locate(TensorSource *source, const Onnx__TensorProto *tensor, uint64_t size, Blob **file,
                          Bytes *bytes);

/* Both give a new reference. */
Array *array_of_tensor(TensorSource *source, const Onnx__TensorProto *tensor);
Array *array_of_sparse_tensor(TensorSource *source, const Onnx__SparseTensorProto *sparse);
