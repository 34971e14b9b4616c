// Runs a hand-written program as a call on the GPU, and gives what went wrong.
#include "cuda/device.cpp"

inline const char* run_planted(void (*program)(void*, void* const*), void* const* slots) try {
  using namespace lg;
  static const cuda::Allocator allocator{[](std::size_t bytes) {
                                           void* memory;
                                           return cudaMalloc(&memory, bytes), cuda::Allocation{memory};
                                         },
                                         [](cuda::Allocation held) { cudaFree(held.memory); }};
  cuda::lingraph_use_allocator(&allocator);
  Failure failure{Failure::Policy::raise};
  cuda::run_call(failure, program, &failure, slots);
  return failure.cause == Cause::none ? "" : "a node failed";
} catch (const lg::Abandon& error) {
  return strdup(error.reason.c_str());
}
