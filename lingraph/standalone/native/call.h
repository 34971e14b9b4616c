// One call of an exported function: its memory, its threads, and the way out of it after a failure.
#pragma once

#include <algorithm>
#include <csetjmp>
#include <cstdlib>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "common/status.h"
#include "cpu/threads.h"
#include "cpu/workspace.h"

namespace lg {

// Hands out blocks of the caller's workspace as a stack does. One that is given back early waits for those above it.
class Arena {
 public:
  Arena() = default;
  Arena(char* memory, std::size_t bytes) : free_(memory), end_(memory + bytes), top_(nullptr) {}

  // Null if there is no room.
  void* take(std::size_t count, std::size_t element_bytes) {
    const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(free_) % alignof(Block) + sizeof(Block);
    const std::size_t left = end_ - free_;
    if (left < skipped || count > (left - skipped) / element_bytes) return nullptr;
    char* const memory = free_ + skipped;
    *(reinterpret_cast<Block*>(memory) - 1) = {top_, free_, true};
    top_ = reinterpret_cast<Block*>(memory) - 1, free_ = memory + count * element_bytes;
    return memory;
  }

  void give_back(void* memory) {
    (static_cast<Block*>(memory) - 1)->is_used = false;
    for (; top_ && !top_->is_used; top_ = top_->below) free_ = top_->start;
  }

 private:
  struct __attribute__((aligned(64), may_alias)) Block {
    Block* below;
    char* start;
    bool is_used;
  };

  char *free_, *end_;
  Block* top_;
};

// How many parallel regions are around the running code.
inline int parallel_level() {
#ifdef _OPENMP
  return omp_get_level();
#else
  return 0;
#endif
}

struct Call : Failure {
  // Each thread gets an equal part of the workspace.
  Call(Policy on_failure, void* workspace, std::size_t bytes) : Failure{on_failure} {
    for (int k = 0; k < LINGRAPH_THREADS; ++k)
      arenas[k] = {static_cast<char*>(workspace) + k * (bytes / LINGRAPH_THREADS), bytes / LINGRAPH_THREADS};
  }

  bool is_in_parallel() const { return parallel_level() > level; }

  // How many threads a parallel region may have here.
  int team() const {
#ifdef _OPENMP
    if (!is_in_parallel()) return std::min(omp_get_max_threads(), LINGRAPH_THREADS);
#endif
    return 1;
  }

  Arena& arena() {
#ifdef _OPENMP
    if (is_in_parallel()) return arenas[omp_get_ancestor_thread_num(level + 1)];
#endif
    return arenas[0];
  }

  template <class T> T* take(Index count) { return static_cast<T*>(take(length(count), sizeof(T))); }
  void* take(std::size_t count, std::size_t element_bytes) {
    void* const memory = arena().take(count, element_bytes);
    if (!memory) abandon(Cause::memory);
    return memory;
  }

  // No thread can leave a parallel region. The function first checks that the workspace has room for those.
  [[noreturn]] void abandon(Cause why) {
    if (is_in_parallel()) std::abort();
    if (cause == Cause::none) cause = why;
    std::longjmp(way_out, 1);
  }

  const int level = parallel_level();
  Arena arenas[LINGRAPH_THREADS];
  std::jmp_buf way_out;
};

// Kernels find their call here, for as long as it runs. A function that needs no memory or threads for them has none.
#if LINGRAPH_KERNELS_FIND_CALL
static thread_local Call* current;
inline Call* join(Call& call) { return current = &call; }
#else
constexpr Call* current = nullptr;
inline Call* join(Call& call) { return &call; }
#endif

inline void ErrorContext::refuse(const char*, Cause cause) const {
#pragma omp critical(lingraph_failure)
  if (failure->cause == Cause::none) failure->origin = origin, failure->cause = cause;
}

inline void ErrorContext::report(Index status, Dims, Index) const {
  if (status == bad_pivots) refuse("");
  else if (failure->policy == Failure::Policy::raise) refuse("", checks);
}

// In a parallel region, the next node after it stops the call.
inline void ErrorContext::stop() const {
  if (Call& call = *static_cast<Call*>(failure); !call.is_in_parallel()) call.abandon(failure->cause);
}

inline void* borrow(std::size_t count, std::size_t element_bytes) {
  if (!current) std::abort();
  return current->take(count, element_bytes);
}

inline void give_back(void* memory) noexcept {
  if (memory) current->arena().give_back(memory);
}

inline int thread_count() { return current ? current->team() : 1; }
inline bool is_in_parallel() { return current && current->is_in_parallel(); }
inline int threads_for(double work) { return std::clamp<double>(2 * work / work_worth_sharing, 1, thread_count()); }
inline void make_way_for_library(double) {}

inline void run_ranges(Index count, double work, RangeBody body, const void* closure) {
#if defined(_OPENMP) && LINGRAPH_THREADS > 1
  if (const int threads = threads_for(work); count > 1 && threads > 1) {
    const Index pieces = std::min<Index>(count, 8 * threads);
    Call& call = *current;
#pragma omp parallel for schedule(dynamic) num_threads(thread_count())
    for (Index piece = 0; piece < pieces; ++piece)
      join(call), body(closure, count * piece / pieces, count * (piece + 1) / pieces);
    return;
  }
#endif
  if (count > 0) body(closure, 0, count);
}

inline void run_node(const ErrorContext& context, Index count, double work, RangeBody body, const void* closure) {
  run_ranges(count, work, body, closure);
  context.stop_if_failed();
}

// A status holds the position of its node's name among all names, and its cause.
constexpr int status_for(std::size_t node, Cause cause) { return int(node * 16) + int(cause); }

template <std::size_t Count> int status_of(const Call& call, const char* const (&nodes)[Count]) {
  if (call.cause == Cause::none) return 0;
  std::size_t node = Count - 1;
  while (node && std::strcmp(nodes[node], call.origin)) --node;
  return status_for(node, call.cause);
}

inline const char* cause_in(int status) {
  switch (status < 0 ? Cause::device : Cause(status % 16)) {
    case Cause::none: return status ? "no such status" : "no failure";
    case Cause::singular: return "a matrix is singular";
    case Cause::indefinite: return "a matrix is not positive definite";
    case Cause::invalid: return "a check failed, or a size, index or value is invalid";
    case Cause::memory: return "the workspace is too small";
    case Cause::index: return "an index is out of bounds";
    case Cause::diverged: return "an iteration did not converge";
    case Cause::undefined: return "the function or equation has no solution for a matrix";
    default: return "no such status";
  }
}

}  // namespace lg
