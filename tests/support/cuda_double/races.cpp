#include "races.h"

#include <algorithm>
#include <bit>
#include <string>
#include <unordered_map>
#include <vector>

#include "threads.h"

namespace gpu_double {
namespace {

constexpr std::size_t page_bytes = 4096;
constexpr const char* verbs[] = {"reads", "writes", "atomically reads", "atomically writes"};

bool conflict(int a, int b) {
  const auto writes = [](int kind) { return kind == plain_write || kind == atomic_write; };
  return (writes(a) || writes(b)) && (a < atomic_read || b < atomic_read);
}

// The smallest group that holds some threads.
enum Scope { nobody, one_thread, one_warp, one_block, whole_grid };

// Stands for all the accesses of one kind to a cell that are in no order with each other, by the first of them.
struct Access {
  std::uint64_t block : 31, thread : 10, scope : 3, clock : 20;

  Scope scope_with_running() const {
    const Scope common = block != running.block                             ? whole_grid
                         : thread / warp_size != running.thread / warp_size ? one_block
                         : thread != running.thread                         ? one_warp
                                                                            : one_thread;
    return std::max(common, Scope(scope));
  }

  // Memory that is not the device's is taken for shared memory, of which each block has its own.
  bool precedes_running(bool is_shared) const {
    if (scope == nobody) return true;
    const Scope common = scope_with_running();
    if (common == whole_grid) return is_shared;
    return common == one_thread || clock < running.block_barrier ||
           (common == one_warp && clock < running.warp_barriers[thread / warp_size]);
  }
};

// The accesses to a page. Its cells are as large as those allow, to save memory and time.
class Page {
 public:
  explicit Page(std::uintptr_t number) : is_shared_(!is_device_address(reinterpret_cast<void*>(number * page_bytes))) {}

  void note(std::size_t offset, std::size_t bytes, Kind kind) {
    while ((offset | bytes) & ((1 << shift_) - 1)) halve_cells();
    if (cells_[kind].empty()) cells_[kind].resize(page_bytes >> shift_);
    const std::size_t first = offset >> shift_, end = (offset + bytes) >> shift_;
    for (int other = plain_read; other <= atomic_write; ++other)
      if (!cells_[other].empty() && conflict(kind, other))
        for (std::size_t cell = first; cell < end; ++cell)
          if (!cells_[other][cell].precedes_running(is_shared_)) return report(kind, other, cells_[other][cell]);
    for (std::size_t cell = first; cell < end; ++cell) {
      Access& kept = cells_[kind][cell];
      if (kept.precedes_running(is_shared_)) kept = {running.block, running.thread, one_thread, running.clock};
      else kept.scope = kept.scope_with_running(), kept.clock = running.clock;
    }
  }

 private:
  void halve_cells() {
    --shift_;
    for (auto& cells : cells_) {
      cells.resize(2 * cells.size());
      for (std::size_t i = cells.size(); i--;) cells[i] = cells[i / 2];
    }
  }

  void report(int kind, int other, Access earlier) const {
    const auto name = [](std::uint64_t block, unsigned thread) {
      return "thread " + std::to_string(thread) + " of block " + std::to_string(block);
    };
    fault(std::string("a race in ") + (is_shared_ ? "shared" : "global") +
          " memory: " + name(running.block, running.thread) + " " + verbs[kind] + " what " +
          name(earlier.block, earlier.thread) + (earlier.scope == one_thread ? " " : " among others ") + verbs[other]);
  }

  bool is_shared_;
  int shift_ = 3;
  std::vector<Access> cells_[4];
};

auto& pages = *new std::unordered_map<std::uintptr_t, Page>;

// In front of the map, which would take most of the time.
struct Recent {
  std::uintptr_t number;
  Page* page;
} recent[61];

Page& page_at(std::uintptr_t number) {
  Recent& slot = recent[number % std::size(recent)];
  if (!slot.page || slot.number != number) slot = {number, &pages.try_emplace(number, number).first->second};
  return *slot.page;
}

struct Lock {
  const void* address;
  std::uint64_t block;
  unsigned thread;
  bool is_fenced;

  bool is_running_threads() const { return address && block == running.block && thread == running.thread; }
} lock;

}  // namespace

void note_access(const volatile void* address, std::size_t bytes, Kind kind) {
  if (running.watch != Watch::races) return;
  if (is_on_a_threads_stack(const_cast<void*>(address)) || !is_on_a_threads_stack(__builtin_frame_address(0))) return;
  if (lock.is_fenced && lock.is_running_threads()) kind = Kind(kind | atomic_read);
  for (auto at = std::uintptr_t(address), end = at + bytes; at < end; at = (at / page_bytes + 1) * page_bytes)
    page_at(at / page_bytes).note(at % page_bytes, std::min(end - at, page_bytes - at % page_bytes), kind);
}

void forget_accesses() {
  pages = {}, lock = {};
  std::ranges::fill(recent, Recent{});
}

void note_swap(const void* address) {
  if (!lock.is_fenced || !lock.is_running_threads()) lock = {address, running.block, running.thread, false};
}

void note_fence() { lock.is_fenced |= lock.is_running_threads(); }

void note_exchange(const void* address) {
  if (address == lock.address) lock = {};
}

}  // namespace gpu_double
