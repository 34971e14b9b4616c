// What one thread does in a reduction. The order of the terms depends only on the sizes.
#pragma once

#include "loops.h"

namespace lg::cuda {

// There are outer × inner results, with `count` terms each.
struct Reduction {
  Index outer, count, inner;
};

// Each result's terms are dealt to `parts` teams of `lanes` threads, which read side by side. Calls
// store(o, part, j, total) with each team's combination of term(o, k, j). Teams need whole warps.
template <class T>
LG_DEVICE_INLINE void reduce(Index thread, int lanes, Reduction sizes, Index parts, auto op, auto term, auto store) {
  const Position at = locate<1>(thread / lanes, parts, sizes.inner);
  const Index lane = thread % lanes, first = at.row * lanes + lane;
  const Index count = at.outer < sizes.outer ? sizes.count : 0;
  const auto own = [&](Index k) LG_INLINE_LAMBDA { return T(term(at.outer, k, at.column)); };
  T total = first < count ? fold<T>(op, own, first, count, parts * lanes) : T{};
  LG_UNROLL(1)
  for (int bit = 1; bit < lanes; bit *= 2) {
    const T other = from_partner(total, bit);
    if (lane % (2 * bit) == 0 && first + bit < count) total = op(total, other);
  }
  if (lane == 0 && first < count) store(at.outer, at.row, at.column, total);
}

// The first of two kernels. It leaves the partial results of each result side by side.
template <class T, class P>
LG_DEVICE_INLINE void reduce_partly(Index thread, int lanes, Reduction sizes, Index parts, auto op, auto term,
                                    P* partial) {
  reduce<T>(thread, lanes, sizes, parts, op, term, [&](Index o, Index part, Index j, T total) LG_INLINE_LAMBDA {
    partial[(o * sizes.inner + j) * parts + part] = total;
  });
}

// Calls finish(o, j, total) for each result, or if_empty(o, j) if there are no terms.
template <class T>
LG_DEVICE_INLINE void reduce_fully(Index thread, int lanes, Reduction sizes, auto op, auto term, auto finish,
                                   auto if_empty) {
  const Index result = thread / lanes;
  if (sizes.count > 0)
    reduce<T>(thread, lanes, sizes, 1, op, term,
              [&](Index o, Index, Index j, T total) LG_INLINE_LAMBDA { finish(o, j, total); });
  else if (thread % lanes == 0 && result < sizes.outer * sizes.inner)
    if_empty(result / sizes.inner, result % sizes.inner);
}

// The second of the two kernels.
template <class T, class P>
LG_DEVICE_INLINE void reduce_rest(Index thread, int lanes, Reduction sizes, Index parts, auto op, const P* partial,
                                  auto finish, auto if_empty) {
  const auto term = [&](Index o, Index k, Index j)
                        LG_INLINE_LAMBDA { return partial[(o * sizes.inner + j) * parts + k]; };
  reduce_fully<T>(thread, lanes, {sizes.outer, sizes.count > 0 ? parts : 0, sizes.inner}, op, term, finish, if_empty);
}

// One term after another. It begins at term `first`, with start(o, j).
template <class T>
LG_DEVICE_INLINE void reduce_in_order(Index thread, Reduction sizes, Index first, auto start, auto op, auto term,
                                      auto finish, auto if_empty) {
  const Index o = thread / sizes.inner, j = thread % sizes.inner;
  if (sizes.count <= 0) return if_empty(o, j);
  T total = first ? T(term(o, 0, j)) : T(start(o, j));
  for (Index k = first; k < sizes.count; ++k) total = T(op(total, term(o, k, j)));
  finish(o, j, total);
}

}  // namespace lg::cuda
