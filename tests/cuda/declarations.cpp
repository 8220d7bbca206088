// Compiles only if our declarations of the driver agree with NVIDIA's. The stand-in shares ours, so it cannot
// tell.
#include <cstddef>
#include <cuda.h>

// Since 12.0 the header points these names at a later version, while the symbols keep the first.
#undef cuGraphAddKernelNode
#undef cuGraphExecKernelNodeSetParams
CUresult cuGraphAddKernelNode(CUgraphNode *, CUgraph, const CUgraphNode *, size_t,
                              const CUDA_KERNEL_NODE_PARAMS_v1 *);
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS_v1 *);

#include "jit/cuda/driver.h"

template <class... Ours, class... Theirs>
constexpr bool same_sizes(CudaResult (*)(Ours...), CUresult (*)(Theirs...)) {
    return ((sizeof(Ours) == sizeof(Theirs)) && ...);
}

#define DRIVER(field, symbol, parameters) \
    static_assert(same_sizes(decltype(Driver::field)(), decltype (&symbol)()), #symbol);
#include "jit/cuda/driver.def"

#define SAME(ours, theirs) static_assert((size_t)(ours) == (size_t)(theirs), #ours)

SAME(CUDA_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE);
SAME(CUDA_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
SAME(CUDA_NO_DEVICE, CUDA_ERROR_NO_DEVICE);
SAME(CUDA_DEVICE_PROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME(CUDA_DEVICE_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME(CUDA_DEVICE_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME(CUDA_FUNCTION_MOST_SHARED_BYTES, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME(CUDA_POINTER_DEVICE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME(CUDA_EVENT_UNTIMED, CU_EVENT_DISABLE_TIMING);
SAME(sizeof(CudaLaunch), sizeof(CUDA_KERNEL_NODE_PARAMS_v1));
SAME(offsetof(CudaLaunch, block), offsetof(CUDA_KERNEL_NODE_PARAMS_v1, blockDimX));
SAME(offsetof(CudaLaunch, shared_bytes), offsetof(CUDA_KERNEL_NODE_PARAMS_v1, sharedMemBytes));
SAME(offsetof(CudaLaunch, arguments), offsetof(CUDA_KERNEL_NODE_PARAMS_v1, kernelParams));
