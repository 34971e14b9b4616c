// The GPU as the host sees it: one stream, one pair of handles, and memory that is reused.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "record.h"

struct cublasContext;
struct cusolverDnContext;

namespace lg::cuda {

// All work goes on the legacy default stream, in order.
constexpr cudaStream_t stream = nullptr;

// Throws Abandon unless the call succeeded.
void check(cudaError_t status, const char* call);

// Each library handle is made at its first use, and kept.
cublasContext* blas();
cusolverDnContext* solver();
Record* record();

// What is given back may be borrowed again at once, because its next user is later on the stream.
void* borrow(std::ptrdiff_t bytes);
void give_back(void* memory) noexcept;

// Waits for the stream, and stops the call if a kernel has failed.
void wait();

// Runs a program, which has the GPU to itself meanwhile.
void run_call(Failure& failure, void (*program)(void* state, void* const* slots), void* state, void* const* slots);

// A complex128 on its way to a kernel. The host's type and Thrust's are aligned, and so passed, differently.
struct ByValue {
  template <class Z> ByValue(Z z) : re(z.real()), im(z.imag()) {}
  double re, im;
};

template <class T> class Buffer {
 public:
  explicit Buffer(Index count) : data_(count > 0 ? static_cast<T*>(borrow(count * sizeof(T))) : nullptr) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { give_back(data_); }

  T* data() const { return data_; }

 private:
  T* data_;
};

}  // namespace lg::cuda
