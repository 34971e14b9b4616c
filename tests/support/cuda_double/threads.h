// The threads of a launch. Each runs until it ends or has to wait for others, in a scrambled order.
#pragma once

#include <cstddef>
#include <cstdint>

#include "double.h"

namespace gpu_double {

constexpr unsigned warp_size = 32, most_threads = 1024;

// What is done at each access to memory. Sectors are counted in a sample of the blocks.
enum class Watch { races, sectors, nothing };

// Where the running thread is, and which barriers it has passed.
struct Running {
  Watch watch;
  std::uint64_t block;
  unsigned thread;
  // The clock counts the barriers of the block. The others hold its time at the last __syncthreads and __syncwarp.
  unsigned clock, block_barrier, warp_barriers[most_threads / warp_size];
};
extern Running running;

// Kernels run on these stacks, and nothing else does.
constexpr std::size_t stack_bytes = 8 << 20;
extern char* const stacks;
inline bool is_on_a_threads_stack(const void* address) {
  return std::uintptr_t(address) - std::uintptr_t(stacks) < most_threads * stack_bytes;
}

void run_grid(dim3 grid, dim3 block, const std::function<void()>& kernel, bool counts_sectors);

void sync_block();
void sync_warp();
// Gives what `lane` of this warp passed. As on a card, it puts no access to memory in order.
std::uint64_t shuffle(std::uint64_t bits, unsigned lane);

}  // namespace gpu_double
