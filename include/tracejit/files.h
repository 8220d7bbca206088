/* Tensors in files: .npy, ONNX's .pb, safetensors, IDX and pictures. Models go through tj_load and tj_save.
 *
 * Files are told apart by content when read, and by the path's ending when written. Ownership, errors and
 * threads are as context.h says. What was read does not change when its file does.
 */
#ifndef TRACEJIT_FILES_H
#define TRACEJIT_FILES_H

#include <tracejit/tensor.h>

TJ_BEGIN_DECLARATIONS

typedef enum tj_filter { TJ_FILTER_DEFAULT = 0, TJ_FILTER_BILINEAR = 1, TJ_FILTER_BICUBIC = 2 } tj_filter;

/** A picture is first turned upright, as its EXIF orientation says. These steps then run in order, and give
 * what torchvision's Resize, CenterCrop, ToTensor and Normalize give on the same pixels, antialiasing
 * included. */
typedef struct tj_picture_options {
    size_t struct_size;
    int channels;                    /**< 3 for RGB, or 1 for grey; alpha is dropped */
    int resize;                      /**< the shorter side, keeping the proportions; */
    int resize_height, resize_width; /**< or both sides; no resizing */
    tj_filter filter;                /**< TJ_FILTER_BILINEAR */
    int crop_height, crop_width;     /**< around the centre; all of that side */
    tj_dtype dtype;         /**< TJ_FLOAT32; floats are scaled to [0, 1], and TJ_UINT8 is left as it is */
    double mean[3], std[3]; /**< each channel becomes (x - mean) / std; 0 and 1 */
    bool channels_last;     /**< [1, H, W, C] instead of [1, C, H, W] */
    /** 1 to 8, in place of the file's EXIF orientation. 1 leaves the picture as it is stored. */
    int64_t orientation;
} tj_picture_options;

/** tj_load_picture(context, path, .resize = 256, .crop_height = 224, .crop_width = 224): a PNG or JPEG file
 * as a batch of one, which the current scope owns. */
#define tj_load_picture(context, ...) tj_load_picture_with(context, TJ_LAST_(tj_picture_options, __VA_ARGS__))
tj_tensor *tj_load_picture_with(tj_context *context, const char *path, const tj_picture_options *options);

/** tj_load_picture_memory(context, bytes, size): the same from a file's bytes, which are not kept. */
#define tj_load_picture_memory(context, bytes, ...) \
    tj_load_picture_memory_with(context, bytes, TJ_LAST_(tj_picture_options, __VA_ARGS__))
tj_tensor *tj_load_picture_memory_with(tj_context *context, const void *bytes, size_t size,
                                       const tj_picture_options *options);

typedef struct tj_load_tensor_options {
    size_t struct_size;
    const tj_picture_options *picture; /**< used if the file turns out to be a picture */
} tj_load_tensor_options;

/** tj_load_tensor(context, path): the tensor in a .npy, .pb or IDX file (gzipped or not) or a picture; or,
 * from a safetensors file, a tuple of named tensors. The current scope owns it. */
#define tj_load_tensor(context, ...) \
    tj_load_tensor_with(context, TJ_LAST_(tj_load_tensor_options, __VA_ARGS__))
tj_tensor *tj_load_tensor_with(tj_context *context, const char *path, const tj_load_tensor_options *options);

/** Writes a tensor as .npy or .pb, or a tuple of named tensors as .safetensors. NumPy has no bfloat16, so
 * .npy holds that as float32. A failure leaves the old file whole. */
bool tj_save_tensor(tj_tensor *x, const char *path);

TJ_END_DECLARATIONS

#endif
