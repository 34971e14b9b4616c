// The GPU memory of one call. Its blocks come from the caller's allocator, and are reused until the call ends.
#pragma once

#include <vector>

#include "allocator.h"

namespace lg::cuda {

class Pool {
 public:
  explicit Pool(const Allocator& allocator) : allocator_(allocator) {}
  Pool(const Pool&) = delete;
  ~Pool() {
    for (const Block& block : blocks_) allocator_.drop(block.held);
  }

  // Null if there is too little memory.
  void* take(std::size_t bytes) {
    Block* best = nullptr;
    for (Block& block : blocks_)
      if (block.idle && block.bytes >= bytes && block.bytes / 2 <= bytes && (!best || block.bytes < best->bytes))
        best = &block;
    if (best) return best->idle = false, best->held.memory;
    // The allocator can split or join idle blocks, and so use them for another size.
    if (idle_bytes() > most_idle_bytes) drop_idle();
    Allocation held = allocator_.take(bytes);
    if (!held.memory && idle_bytes()) drop_idle(), held = allocator_.take(bytes);
    if (held.memory) blocks_.push_back({held, bytes});
    return held.memory;
  }

  // Whether the memory is this pool's.
  bool put_back(void* memory) {
    for (Block& block : blocks_)
      if (block.held.memory == memory) return block.idle = true;
    return false;
  }

 private:
  static constexpr std::size_t most_idle_bytes = 64 << 20;

  struct Block {
    Allocation held;
    std::size_t bytes;
    bool idle = false;
  };

  std::size_t idle_bytes() const {
    std::size_t total = 0;
    for (const Block& block : blocks_) total += block.idle ? block.bytes : 0;
    return total;
  }

  void drop_idle() {
    std::erase_if(blocks_, [&](const Block& block) { return block.idle && (allocator_.drop(block.held), true); });
  }

  const Allocator& allocator_;
  std::vector<Block> blocks_;
};

}  // namespace lg::cuda
