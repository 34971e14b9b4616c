// The size rule that picks an engine when a node has no implementation set.
#pragma once

#include "../pure/blocked.h"
#include "engine.h"

namespace lg {

template <class T> struct AutomaticEngine : blocked::PureEngine<T> {
  const Engine<T>& choose(Index count, double work) const override {
    const int threads = thread_count();
    // The library's call would cost as much as the work, or its threads would come on top of ours.
    if (work < multiply_adds<T>(16 * 16 * 16) || is_in_parallel() || (threads > 1 && count >= 2 * threads))
      return pure<T>();
    // With wide vectors the pure engine is the faster on real matrices. Its panels are factorised on one thread,
    // though, which would hold many back on a large matrix.
    const bool scales = threads <= 8 || work < multiply_adds<T>(128 * 128 * 128);
    return vector_bytes >= 32 && !is_complex<T> && scales ? pure<T>() : lapack<T>();
  }
  const Decomposer<T>* decomposer(Index area) const override {
    return (vector_bytes >= 32 && area * sizeof(T) <= 96 * 96 * 8 ? pure<T>() : lapack<T>()).decomposer(area);
  }
};

template <class T> const Engine<T>& automatic() {
  static constexpr AutomaticEngine<T> engine;
  return engine;
}

}  // namespace lg
