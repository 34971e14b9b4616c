// The size rule that picks an engine when a node has no implementation set.
#pragma once

#include <omp.h>

#include "../pure/blocked.h"
#include "engine.h"

namespace lg {

template <class T> struct AutomaticEngine : blocked::PureEngine<T> {
  // The library wins on one large matrix. It loses where its call costs as much as the work, and
  // where threads are better spent on a batch or are already spent on a map.
  const Engine<T>& choose(Index count, double work) const override {
    const bool large = work > multiply_adds<T>(48 * 48 * 48);
    const bool threads_taken = omp_in_parallel() || (omp_get_max_threads() > 1 && count >= 2 * omp_get_max_threads());
    return large && !threads_taken ? lapack<T>() : pure<T>();
  }
};

template <class T> const Engine<T>& automatic() {
  static constexpr AutomaticEngine<T> engine;
  return engine;
}

}  // namespace lg
