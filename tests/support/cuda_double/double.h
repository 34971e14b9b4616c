// A stand-in for a GPU, which runs on the host and is as unforgiving as NVIDIA's documentation allows.
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <string>

namespace gpu_double {

// Work on a stream runs only when something waits for that stream.
void enqueue(cudaStream_t stream, std::function<void()> work);

// Counts a call. False if a test has asked for it to fail.
bool called(const std::string& name);
long setting(const std::string& name);

// What would have gone wrong on a card. The next wait gives an error.
void fault(const std::string& what);

bool is_device_address(const void* address);
// Whether all of it is in one live allocation.
bool holds(const void* address, std::size_t bytes);

cudaError_t launch(dim3 grid, dim3 block, std::size_t argument_bytes, cudaStream_t stream,
                   std::function<void()> thread);

}  // namespace gpu_double

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
