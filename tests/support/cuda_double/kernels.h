// Put in front of a .cu file so that g++ compiles it.
#pragma once

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "races.h"
#include "threads.h"

#undef __launch_bounds__
#define __launch_bounds__(...)
// Blocks run one after another, so one copy serves them all.
#undef __shared__
#define __shared__ thread_local

namespace gpu_double {

template <class T, class F> [[gnu::no_sanitize_thread]] T atomically(T* place, F update) {
  note_access(place, sizeof(T), atomic_write);
  const T old = *place;
  return *place = update(old), old;
}

// `source` gives the lane to read from, within this lane's group of `width`.
template <class T, class F> T shuffle_within(T value, unsigned width, F source) {
  const unsigned lane = running.thread % warp_size, from = source(lane % width);
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = shuffle(bits, from < width ? lane / width * width + from : lane);
  return std::memcpy(&value, &bits, sizeof value), value;
}

}  // namespace gpu_double

inline void __threadfence() { gpu_double::note_fence(); }
inline void __syncthreads() { gpu_double::sync_block(); }
inline void __syncwarp(unsigned = ~0u) { gpu_double::sync_warp(); }

template <class T> T __shfl_sync(unsigned, T value, int lane, int width = 32) {
  return gpu_double::shuffle_within(value, width, [=](unsigned) { return unsigned(lane) % width; });
}
template <class T> T __shfl_up_sync(unsigned, T value, unsigned step, int width = 32) {
  return gpu_double::shuffle_within(value, width, [=](unsigned own) { return own - step; });
}
template <class T> T __shfl_down_sync(unsigned, T value, unsigned step, int width = 32) {
  return gpu_double::shuffle_within(value, width, [=](unsigned own) { return own + step; });
}
template <class T> T __shfl_xor_sync(unsigned, T value, int bits, int width = 32) {
  return gpu_double::shuffle_within(value, width, [=](unsigned own) { return own ^ bits; });
}

template <class T> T atomicAdd(T* place, T value) {
  return gpu_double::atomically(place, [=](T old) { return old + value; });
}
template <class T> T atomicMax(T* place, T value) {
  return gpu_double::atomically(place, [=](T old) { return std::max(old, value); });
}
template <class T> T atomicExch(T* place, T value) {
  gpu_double::note_exchange(place);
  return gpu_double::atomically(place, [=](T) { return value; });
}
template <class T> T atomicCAS(T* place, T expected, T value) {
  const T found = gpu_double::atomically(place, [=](T old) { return old == expected ? value : old; });
  if (found == expected) gpu_double::note_swap(place);
  return found;
}

// NVIDIA's header has this form only for nvcc.
template <class T> cudaError_t cudaMemcpyToSymbol(const T& symbol, const void* from, std::size_t bytes) {
  return cudaMemcpyToSymbol(static_cast<const void*>(&symbol), from, bytes, 0, cudaMemcpyHostToDevice);
}

namespace gpu_double {

template <class T> void check_argument(const T&) {}
template <class T> void check_argument(T* pointer) {
  if (pointer && !is_device_address(pointer)) fault("a kernel was given a host pointer");
}

template <class... P>
cudaError_t launch_kernel(void (*kernel)(P...), dim3 grid, dim3 block, void** arguments, std::size_t,
                          cudaStream_t stream) {
  // The arguments are copied as the launch is made.
  const std::tuple<P...> copies{*static_cast<P*>(*arguments++)...};
  std::apply([](const auto&... each) { (check_argument(each), ...); }, copies);
  // Each thread gets a copy of them, which is no access of the kernel's.
  const auto bound = [=](const P&... each) { return [=]() __attribute__((no_sanitize_thread)) { kernel(each...); }; };
  return launch(grid, block, sizeof copies, stream, std::apply(bound, copies));
}

}  // namespace gpu_double

// A kernel comes as `(void*)name`. Without the cast, it has the types of its parameters.
#define GPU_DOUBLE_DROP(cast)
#define cudaLaunchKernel(kernel, ...) gpu_double::launch_kernel(GPU_DOUBLE_DROP kernel, __VA_ARGS__)
