// LAPACK's status of each entry of a batch, which stays on the GPU.
#pragma once

#include "batch.h"
#include "reporting.h"

namespace lg::cuda {

// The bits of a double that is not negative. They are ordered as the numbers are, with NaN last.
using Size = unsigned long long;
constexpr Size infinite = 0x7FFull << 52;

LG_INLINE bool is_finite(Size size) { return size < infinite; }
LG_INLINE bool is_nan(Size size) { return size > infinite; }

// For each entry, a status and the size of its matrix's largest element, if that has been measured.
struct Findings {
  Size* sizes;
  int* codes;
  Cause checks;

  // NaN is no failure: it spreads. The libraries may take it for one, or lose it, so it fills all of a result.
  __device__ bool has_nan(Index entry) const { return is_nan(sizes[entry]); }
  __device__ bool has_failed(Index entry) const { return checks != Cause::none && codes[entry]; }
};

// Findings that start as zeros, for the entries of a node's batch.
class Statuses : Dense<Size>, public Findings {
 public:
  Statuses(const lg::ErrorContext& context, Dims batch)
      : Dense<Size>(volume(batch), 2),
        Findings{first.data, reinterpret_cast<int*>(first.data + count), context.checks},
        context(context),
        batch(batch) {
    set_zero<Size>(*this);
  }

  const lg::ErrorContext& context;
  Dims batch;
};

// Calls body(entry, k) for each k < length.
template <class F> void along(Index count, Index length, F body) {
  parallel(count * length, [=] __device__(Index thread) { body(thread / length, thread % length); });
}

// The lower of two statuses, where 0 is none.
LG_INLINE int earlier(int a, int b) { return !a || (b && b < a) ? b : a; }

// Settles each status, from what it holds and test(entry, k) for each k < length. Passes it on if `to` is wired, and
// records it if it is a failure.
template <class F> void judge(const Statuses& statuses, Batch<int> to, Index length, F test) {
  const lg::ErrorContext& at = statuses.context;
  const Report blank{at.checks, true, at.origin, "", at.scope_names, 0, 0, at.scope, statuses.batch};
  const Findings found = statuses;
  Record* const first = record();
  const int lanes = length > 64 ? warp_size : 1;
  parallel(volume(statuses.batch) * lanes, [=] __device__(Index thread) {
    const Index e = thread / lanes;
    int code = 0;
    for (Index k = thread % lanes; k < length; k += lanes) code = earlier(code, test(e, k));
    for (int bit = 1; bit < lanes; bit *= 2) code = earlier(code, from_partner(code, bit));
    if (thread % lanes) return;
    code = earlier(code, found.codes[e]);
    found.codes[e] = code = code > 0 && found.has_nan(e) ? 0 : code;
    if (to.first.data) *to[e].data = code;
    if (!is_failure(code, blank.cause) || !counts(first, code)) return;
    Report met = blank;
    met.cause = cause_of(code, blank.cause), met.status = code, met.entry = e;
    keep_first(first, met);
  });
}

inline void judge(const Statuses& statuses, Batch<int> to) {
  judge(statuses, to, 0, [] __device__(Index, Index) { return 0; });
}

// A zero on the diagonal of `a` is a failure, if that is to be tested.
template <class T> void judge_diagonal(const Statuses& statuses, Batch<int> to, Batch<const T> a, bool is_tested) {
  judge(statuses, to, is_tested ? a.first.rows : 0,
        [=] __device__(Index e, Index k) { return a[e](k, k) == T{} ? int(k + 1) : 0; });
}

// A pivot that no factorisation of `rows` rows gives becomes a harmless one.
LG_INLINE int mended(int pivot, Index k, Index rows) { return pivot > k && pivot <= rows ? pivot : k + 1; }

struct MendPivots {
  Batch<const int> from;
  Batch<int> to;
  Index rows;

  __device__ void operator()(Index e, Index k, Index) const { to[e](k, 0) = mended(from[e](k, 0), k, rows); }
};

inline Job<ByPatch<MendPivots>> mending(Batch<const int> from, Index rows, Batch<int> to) {
  return over_elements(to, MendPivots{from, to, rows});
}

// Saves a result, as NaN for an entry that has failed or had NaN.
template <class T> void deliver(const Statuses& statuses, Batch<const T> from, Batch<T> to) {
  const Findings found = statuses;
  const bool is_there = is_same_view(from, to);
  each_element(to, [=] __device__(Index e, Index i, Index j) {
    if (found.has_nan(e) || found.has_failed(e)) to[e](i, j) = not_a_number<T>();
    else if (!is_there) to[e](i, j) = from[e](i, j);
  });
}

}  // namespace lg::cuda
