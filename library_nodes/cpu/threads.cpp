#include "threads.h"

#include <omp.h>

#include <algorithm>
#include <exception>
#include <new>
#include <stdexcept>

namespace lg {

bool idle_threads_spin = true;

Tuning& tuning() {
  static thread_local Tuning own;
  return own;
}

int thread_count() { return omp_get_max_threads(); }
bool is_in_parallel() { return omp_in_parallel(); }

int threads_for(double work) {
  constexpr double least_grain = 20e3;  // spares small calls the look-up
  if (work < least_grain || work < tuning().grain || omp_in_parallel()) return 1;
  return std::min<double>(omp_get_max_threads(), 2 * work / tuning().grain);
}

void run_ranges(Index count, double work, RangeBody body, const void* closure) {
  if (count <= 0) return;
  const int threads = count == 1 ? 1 : threads_for(work);
  if (threads == 1) return body(closure, 0, count);

  // Several pieces per thread even out a thread that wakes late or shares its core. The team
  // keeps its full size, because libgomp ends the threads that a smaller team leaves out.
  const Index pieces = std::min<Index>(count, 8 * threads);
  std::exception_ptr thrown;
  const Tuning given = tuning();
#pragma omp parallel for schedule(dynamic)
  for (Index piece = 0; piece < pieces; ++piece) {
    try {
      const Tuned same(given.grain, given.depth, given.panel);
      body(closure, count * piece / pieces, count * (piece + 1) / pieces);
    } catch (...) {
#pragma omp critical(lingraph_thrown)
      thrown = std::current_exception();
    }
  }
  if (thrown) std::rethrow_exception(thrown);
}

void run_node(const ErrorContext& context, Index count, double work, RangeBody body, const void* closure) {
  try {
    run_ranges(count, work, body, closure);
  } catch (const std::bad_alloc&) {
    context.refuse("its workspace could not be allocated", Cause::memory);
  } catch (const std::length_error&) {
    context.refuse("a size is beyond LAPACK's 32-bit integers; use the 'pure' implementation");
  } catch (const std::domain_error&) {
    context.refuse(
        "this SciPy's BLAS and LAPACK don't take 32-bit integers, as lingraph needs (is it an ILP64 build?); "
        "install SciPy's wheel from PyPI");
  } catch (const std::runtime_error&) {
    context.refuse("SciPy's BLAS and LAPACK could not be loaded");
  }
  context.stop_if_failed();
}

void make_way_for_library(double work) {
  if (idle_threads_spin && threads_for(work / 4) > 1 && omp_get_level() == 0) omp_pause_resource_all(omp_pause_soft);
}

}  // namespace lg
