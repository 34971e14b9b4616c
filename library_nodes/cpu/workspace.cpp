#include "workspace.h"

#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <new>
#include <vector>

namespace lg {

namespace {

constexpr std::size_t large_block = 64 << 10;  // smaller ones come from malloc
constexpr std::size_t huge_block = 4 << 20;    // worth huge pages
constexpr std::size_t most_idle_bytes = 256 << 20;
constexpr std::size_t most_idle_blocks = 32, most_small_blocks = 64;

// AddressSanitizer sees the ends of a block, and its use after it was given back, only if it is malloc's.
#ifdef __SANITIZE_ADDRESS__
constexpr bool is_sanitized = true;
#else
constexpr bool is_sanitized = false;
#endif

// Stands just before the memory that is handed out.
struct alignas(64) Block {
  void* allocation;
  std::size_t bytes;
};

void release(Block* block) {
  if (block->bytes < large_block) std::free(block->allocation);
  else munmap(block->allocation, block->bytes);
}

Block* allocate(std::size_t bytes) {
  void* memory = bytes < large_block ? std::malloc(bytes)
                                     : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!memory || memory == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (bytes >= huge_block) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  const auto aligned = (reinterpret_cast<std::uintptr_t>(memory) + alignof(Block) - 1) & ~(alignof(Block) - 1);
  return new (reinterpret_cast<void*>(aligned)) Block{memory, bytes};
}

class IdleBlocks {
 public:
  IdleBlocks() { blocks_.reserve(most_idle_blocks + 1); }
  ~IdleBlocks() {
    for (Block* block : blocks_) release(block);
    for (const auto& alike : small_)
      for (Block* block : alike) release(block);
  }

  // The block used last among those that fit without wasting more than half.
  Block* take(std::size_t bytes) {
    if (bytes < large_block) {
      auto& alike = small_[std::bit_width(bytes)];
      Block* block = alike.empty() ? nullptr : alike.back();
      if (block) alike.pop_back();
      return block;
    }
    for (std::size_t i = blocks_.size(); i--;)
      if (blocks_[i]->bytes >= bytes && blocks_[i]->bytes / 2 <= bytes) return remove(i);
    return nullptr;
  }

  void keep(Block* block) {
    if (block->bytes < large_block) {
      auto& alike = small_[std::bit_width(block->bytes)];
      return alike.size() < most_small_blocks ? alike.push_back(block) : release(block);
    }
    blocks_.push_back(block);
    bytes_ += block->bytes;
    while (blocks_.size() > most_idle_blocks || bytes_ > most_idle_bytes) release(remove(0));
  }

 private:
  Block* remove(std::size_t i) {
    Block* block = blocks_[i];
    blocks_.erase(blocks_.begin() + i);
    bytes_ -= block->bytes;
    return block;
  }

  std::vector<Block*> blocks_;
  std::size_t bytes_ = 0;
  std::vector<Block*> small_[std::bit_width(large_block)];  // by their size, which is a power of two
};

// Few sizes are handed out, so that a loop whose arrays change in size finds its blocks again.
std::size_t rounded_up(std::size_t bytes) {
  const std::size_t step = bytes <= large_block ? std::bit_ceil(bytes) : std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

thread_local IdleBlocks idle_blocks;

}  // namespace

void* borrow(std::size_t count, std::size_t element_bytes) {
  if (count > (SIZE_MAX / 2) / element_bytes) throw std::bad_alloc();
  if (is_sanitized) {
    void* memory;
    return posix_memalign(&memory, alignof(Block), count * element_bytes) ? throw std::bad_alloc() : memory;
  }
  const std::size_t bytes = rounded_up(count * element_bytes + 2 * sizeof(Block));
  Block* block = idle_blocks.take(bytes);
  return (block ? block : allocate(bytes)) + 1;
}

void give_back(void* memory) noexcept {
  if (!memory) return;
  if (is_sanitized) return std::free(memory);
  Block* block = static_cast<Block*>(memory) - 1;
  if (block->bytes > most_idle_bytes) release(block);
  else idle_blocks.keep(block);
}

}  // namespace lg
