/* PyTorch's element types, by the numbers and names that its files and programs use. */
#pragma once

#include "ir/dtype.h"

/* These give TJ_DTYPE_DEFAULT for a type that tracejit lacks, such as the complex and quantized ones. */
tj_dtype torch_dtype_of_code(int64_t code);
/* "float32" or "float", as after `torch.` */
tj_dtype torch_dtype_named(const char *name);
/* "FloatStorage" */
tj_dtype torch_dtype_of_storage(const char *name);

/* -1 for a type that PyTorch lacks. */
int torch_dtype_code(tj_dtype dtype);
