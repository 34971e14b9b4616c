// The GPU as the host sees it: the caller's device and stream, the libraries' handles, and memory.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "record.h"

struct cublasContext;
struct cusolverDnContext;

namespace lg::cuda {

// Where this thread's call runs. All its work goes on the one stream, in order.
int device();
cudaStream_t stream();

// Throws Abandon unless the call succeeded.
void check(cudaError_t status, const char* call);

// Each device has its own of these, made at the first use and kept.
cublasContext* blas();
cusolverDnContext* solver();
Record* record();

// What is given back may be borrowed again at once, because its next user is later on the stream.
void* borrow(std::ptrdiff_t bytes);
void give_back(void* memory) noexcept;

// Waits for the stream, and stops the call if a kernel has failed.
void wait();

// Starts a program. What it borrows meanwhile is held until it is given back.
void* start_program(void* (*start)(void* const* slots), void* const* slots);

// Runs a program, which has the device to itself meanwhile.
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
