// Pairs of kernels that differ only in whether they race. Each runs as two blocks of two warps.
#include <cuda_runtime.h>

#include <cstring>

namespace {

__device__ int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void one_word(int* x, bool races) { x[races ? thread() / 2 : thread()] = 1; }

__global__ void across_blocks(int* x, bool races) { x[races ? threadIdx.x : thread()] = 1; }

__global__ void a_neighbour(int* x, bool races) { x[thread()] = x[races ? thread() ^ 1 : 128] + 1; }

__global__ void one_byte(int* x, bool races) {
  char* const bytes = reinterpret_cast<char*>(x + 128);
  bytes[thread()] = 1;
  x[thread()] = races && thread() == 0 ? x[129] : 1;
}

__global__ void a_copy(int* x, bool races) {
  const int ones[] = {1, 1};
  memcpy(x + thread(), ones, (1 + races) * sizeof(int));
}

__global__ void a_count(int* x, bool races) {
  if (races && thread() == 77) ++x[128];
  else atomicAdd(x + 128, 1);
  x[thread()] = 1;
}

__global__ void a_lock(int* x, bool races) {
  while (atomicCAS(x + 129, 0, 1)) continue;
  __threadfence();
  if (!races) ++x[128];
  __threadfence();
  atomicExch(x + 129, 0);
  if (races) ++x[128];
  x[thread()] = 1;
}

// Gives 1 if the thread finds in shared memory what the one at `distance` put there.
template <class F> __device__ int swap_with(int distance, F barrier) {
  __shared__ int slots[64];
  slots[threadIdx.x] = thread();
  barrier();
  return slots[threadIdx.x ^ distance] == (thread() ^ distance);
}

__global__ void a_block_barrier(int* x, bool races) {
  x[thread()] = swap_with(32, [=] { races ? void() : __syncthreads(); });
}

__global__ void a_warp_barrier(int* x, bool races) {
  x[thread()] = swap_with(races ? 32 : 1, [] { __syncwarp(); });
}

__global__ void a_barrier_between_blocks(int* x, bool races) {
  x[128 + thread()] = 1;
  __syncthreads();
  x[thread()] = x[128 + (thread() ^ (races ? 64 : 32))];
}

// All read one word, and then one writes it. A shuffle moves values, but is no barrier for memory.
__global__ void a_shuffle(int* x, bool races) {
  int* const word = x + 128 + thread() / 32;
  int sum = (*word < 2) * (threadIdx.x % 32);
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  x[thread()] = __shfl_sync(~0u, sum, 0) == 31 * 32 / 2;
  if (!races) __syncwarp();
  if (threadIdx.x % 32 == 0) *word = 1;
}

}  // namespace

#define LAUNCHER(kernel)                                                       \
  extern "C" const char* run_##kernel(int* x, bool races) {                    \
    void* arguments[] = {&x, &races};                                          \
    cudaLaunchKernel((void*)kernel, dim3(2), dim3(64), arguments, 0, nullptr); \
    const cudaError_t status = cudaDeviceSynchronize();                        \
    return cudaGetLastError(), status ? cudaGetErrorString(status) : "";       \
  }
LAUNCHER(one_word)
LAUNCHER(across_blocks)
LAUNCHER(a_neighbour)
LAUNCHER(one_byte)
LAUNCHER(a_copy)
LAUNCHER(a_count)
LAUNCHER(a_lock)
LAUNCHER(a_block_barrier)
LAUNCHER(a_warp_barrier)
LAUNCHER(a_barrier_between_blocks)
LAUNCHER(a_shuffle)
