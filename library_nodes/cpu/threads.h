// Sharing a loop between OpenMP's threads.
#pragma once

#include "../common/status.h"

namespace lg {

// Work is counted in rough processor cycles. Below this, waking a thread costs more than it saves.
constexpr double work_worth_sharing = 150e3;

// The settings of lingraph/core/configuration.py that are read as a kernel runs. Threads pass them to their helpers.
struct Tuning {
  double grain = work_worth_sharing;
  Index depth = 256, panel = vector_bytes == 64 ? 2048 : 1024;
};

#ifdef LINGRAPH_STANDALONE
constexpr Tuning tuning() { return {}; }
struct Tuned {
  Tuned(double, Index, Index) {}
};
#else
Tuning& tuning();

// Changes those that are not 0, for as long as it lives.
class Tuned {
 public:
  Tuned(double grain, Index depth, Index panel) : old_(tuning()) {
    tuning() = {grain ? grain : old_.grain, depth ? depth : old_.depth, panel ? panel : old_.panel};
  }
  ~Tuned() { tuning() = old_; }

 private:
  Tuning old_;
};

// False where OpenMP was started with threads that go to sleep quickly.
extern bool idle_threads_spin;
#endif

int thread_count();
bool is_in_parallel();

// How many threads `work` should use: one inside a parallel map, or when there is little to do.
int threads_for(double work);

// Calls body(closure, begin, end) on pieces that cover [0, count), and rethrows what a piece throws.
using RangeBody = void (*)(const void* closure, Index begin, Index end);
void run_ranges(Index count, double work, RangeBody body, const void* closure);

// The same for a whole node: an exception becomes its failure, and a failure stops the call.
void run_node(const ErrorContext& context, Index count, double work, RangeBody body, const void* closure);

template <class F> void call_range(const void* body, Index begin, Index end) {
  (*static_cast<const F*>(body))(begin, end);
}

template <class F> void share(Index count, double work, const F& body) {
  run_ranges(count, work, call_range<F>, &body);
}

template <class F> void share(const ErrorContext& context, Index count, double work, const F& body) {
  run_node(context, count, work, call_range<F>, &body);
}

// Keeps OpenMP's idle threads off the cores before a library runs `work` on threads of its own.
void make_way_for_library(double work);

}  // namespace lg
