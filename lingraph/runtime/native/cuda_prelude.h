// Precompiled, and put in front of the host's part of every GPU program.
#define WITH_CUDA

#include "prelude.h"
// After DaCe's headers.
#include "cuda/host.h"
#include "cuda_checks.h"
#include "cuda_entry.h"

namespace lg::cuda {

template <class T> cudaError_t allocate(T** memory, std::ptrdiff_t bytes) {
  return *memory = static_cast<T*>(borrow(bytes)), cudaSuccess;
}

// The host goes on to use its side of a copy, and must not act on what a failed kernel left.
inline cudaError_t settle(cudaError_t status, cudaMemcpyKind kind) {
  if (status == cudaSuccess && kind != cudaMemcpyDeviceToDevice) wait();
  return status;
}

}  // namespace lg::cuda

// A graph's temporaries come from the pool, and its copies to and from the host are waited for.
#define cudaMalloc lg::cuda::allocate
#define cudaFree(memory) (lg::cuda::give_back(memory), cudaSuccess)
#define cudaMemset(memory, byte, bytes) cudaMemsetAsync(memory, byte, bytes, lg::cuda::stream())
#define cudaMemcpyAsync(to, from, bytes, kind, stream) \
  lg::cuda::settle(cudaMemcpyAsync(to, from, lg::length(bytes), kind, stream), kind)
#define cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, stream) \
  lg::cuda::settle(cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, stream), kind)
