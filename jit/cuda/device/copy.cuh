// Copies within the GPU are kernels too, so that a CUDA graph needs only one kind of node.
struct __align__(16) Block16 {
    u64 low, high;
};

extern "C" __global__ void __launch_bounds__(256) copy_bytes(u8 *to, const u8 *from, i64 size) {
    i64 thread = (i64)blockIdx.x * 256 + threadIdx.x, threads = (i64)gridDim.x * 256;
    i64 blocks = ((u64)to | (u64)from) % 16 ? 0 : size / 16;
    for (i64 i = thread; i < blocks; i += threads) ((Block16 *)to)[i] = ((const Block16 *)from)[i];
    for (i64 i = blocks * 16 + thread; i < size; i += threads) to[i] = from[i];
}
