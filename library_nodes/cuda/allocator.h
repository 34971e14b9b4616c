// Where GPU memory comes from.
#pragma once

#include <cstddef>

namespace lg::cuda {

struct Allocation {
  // Null if there was too little memory.
  void* memory;
  void* owner;
};

// It works on the thread's current device, and in the order of its current stream.
struct Allocator {
  Allocation (*take)(std::size_t bytes);
  void (*drop)(Allocation);
};

}  // namespace lg::cuda
