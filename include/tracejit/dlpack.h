/* Exchanging tensors in host memory with other libraries, through DLPack. Include <dlpack/dlpack.h> to look
 * inside the struct. Each function says who owns what, and context.h which thread may call it. */
#ifndef TRACEJIT_DLPACK_H
#define TRACEJIT_DLPACK_H

#include <tracejit/tensor.h>

TJ_BEGIN_DECLARATIONS

struct DLManagedTensor;

/** Takes `managed` over, also on failure, and calls its deleter once nothing needs it. Dense row-major
 * elements are not copied, unless they are bools; they must not change meanwhile, and tracejit never writes
 * to them. The current scope owns the result. */
tj_tensor *tj_from_dlpack(tj_context *context, struct DLManagedTensor *managed);

/** The caller, or whoever it hands the result to, calls its deleter: from any thread, also after the context
 * is freed. It shares the elements with `x`, unless they are a weight's, a file's or another tensor's too,
 * and then copies them. */
struct DLManagedTensor *tj_to_dlpack(tj_tensor *x);

TJ_END_DECLARATIONS

#endif
