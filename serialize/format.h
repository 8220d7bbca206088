/* Telling what a file holds by its content. */
#pragma once

#include "support/file.h"

typedef enum Format {
    FORMAT_UNKNOWN,
    FORMAT_TJM,
    FORMAT_TJIR,
    FORMAT_ONNX,
    FORMAT_TORCH,    /* a zip archive, or torch.save's format from before that */
    FORMAT_EXPORTED, /* the JSON of a torch.export program, without its archive */
    FORMAT_SCRIPT,   /* Python source */
    FORMAT_SAFETENSORS,
    FORMAT_NPY,
    FORMAT_TENSOR_PROTO,
    FORMAT_PICTURE,
    FORMAT_IDX, /* or anything else that is gzipped */
} Format;

/* A file that is damaged past its first bytes still has its format, so that its reader can say what is wrong.
 */
Format format_of(const Blob *blob);
/* The format that a path's ending asks for, for writing; FORMAT_UNKNOWN if there is none. */
Format format_of_path(const char *path);

/* Fails with "expected WANTED, but this is a GGUF model ...", naming foreign formats too and what to do about
 * them. `wanted` reads like "a model (.tjm, .tjir, .onnx or .pt)". Always returns NULL. */
void *format_refuse(Env *env, const Blob *blob, const char *wanted);
