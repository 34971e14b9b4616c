// LAPACK's status of each entry of a batch, which stays on the GPU.
#pragma once

#include "batch.h"
#include "reporting.h"

namespace lg::cuda {

// Keeps the lowest status that is not 0.
__device__ inline void note(int* status, int code) {
  for (int seen = 0, held; (held = atomicCAS(status, seen, code)) != seen && held > code;) seen = held;
}

struct Statuses : Dense<int> {
  explicit Statuses(Index count) : Dense<int>(count, 1) { set_zero(*this); }

  int* at(Index entry) const { return first.data + entry; }
};

// Calls body(entry, k) for each k < length.
template <class F> void along(Index count, Index length, F body) {
  parallel(count * length, [=] __device__(Index thread) { body(thread / length, thread % length); });
}

template <class T> void note_zeros_on_diagonal(Batch<const T> a, int* statuses) {
  along(a.count, a.first.rows, [=] __device__(Index e, Index k) {
    if (a[e](k, k) == T{}) note(statuses + e, k + 1);
  });
}

// Pivots that no factorisation of `rows` rows gives become harmless ones.
inline void copy_pivots(Batch<const int> from, Index rows, Batch<int> to) {
  along(to.count, to.first.rows, [=] __device__(Index e, Index k) {
    const int pivot = from[e](k, 0);
    to[e](k, 0) = pivot > k && pivot <= rows ? pivot : k + 1;
  });
}

inline void note_bad_pivots(Batch<const int> given, Batch<const int> mended, int* statuses) {
  along(given.count, given.first.rows, [=] __device__(Index e, Index k) {
    if (given[e](k, 0) != mended[e](k, 0)) note(statuses + e, bad_pivots);
  });
}

// Passes the statuses on if `to` is wired, and records the failures among them.
inline void publish(const lg::ErrorContext& context, Dims batch, const int* statuses, Batch<int> to) {
  const Report blank{context.checks, true, context.origin, "", context.scope_names, 0, 0, context.scope, batch};
  Record* const first = record();
  parallel(volume(batch), [=] __device__(Index e) {
    if (to.first.data) *to[e].data = statuses[e];
    if (!is_failure(statuses[e], blank.cause)) return;
    Report met = blank;
    met.status = statuses[e], met.entry = e;
    keep_status(first, met);
  });
}

template <class T> void spoil_failures(Cause checks, const int* statuses, Batch<T> result) {
  each_element(result, [=] __device__(Index e, Index i, Index j) {
    if (is_failure(statuses[e], checks)) result[e](i, j) = not_a_number<T>();
  });
}

}  // namespace lg::cuda
