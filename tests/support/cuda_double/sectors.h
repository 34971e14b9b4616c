// Counts how much of the global memory that kernels move they use. A warp's request moves whole sectors of 32 bytes.
// Caches are left out, as in the sectors per request that NVIDIA's profiler shows.
#pragma once

#include <cstddef>

namespace gpu_double {

struct Traffic {
  double used = 0, fetched = 0;
};

// The threads of a warp make one request when they come to the same instruction for the same time.
void note_request(const void* instruction, const void* address, std::size_t bytes);
// Adds up the requests of the block that has run, which stands for so many.
void end_requests(double blocks);
Traffic take_traffic();

}  // namespace gpu_double
