// The library that all programs share.
#include <omp.h>
#include <pthread.h>

#include "caller.h"
#include "common/status.cpp"
#include "cpu/threads.cpp"
#include "cpu/workspace.cpp"
#include "gpu_memory.h"

void* lg::new_transient(std::size_t count, std::size_t element_bytes) {
  return Transients::add(borrow(count, element_bytes));
}

void lg::delete_transient(void* memory) noexcept {
  Transients::remove(memory);
  give_back(memory);
}

extern "C" void lingraph_start(bool idle_threads_spin) {
  lg::idle_threads_spin = idle_threads_spin;
  omp_get_max_threads();  // makes LLVM's OpenMP read its settings
#ifndef __clang__
  // A forked child has none of libgomp's threads, and would wait for them for ever.
  pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
#endif
}

extern "C" PyObject* lingraph_connect(PyObject* dispatch) { return lg::caller::connect(dispatch); }

extern "C" const lg::cuda::Allocator* lingraph_gpu_allocator(PyObject* allocate) {
  return lg::caller::gpu_allocator(allocate);
}
