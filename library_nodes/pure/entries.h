// Runs one long formula on a batch of small arrays, with an entry in each vector lane.
#pragma once

#include <cstring>

#include "../cpu/threads.h"
#include "shuffle.h"

namespace lg {

// W entries that lie `stride` apart. Only the first `count` exist, and the last of those repeats.
template <int W> struct Entries {
  static constexpr int lanes = W;
  Index count;

  // rows[k][l] = element k of entry l, for k < N.
  template <int N, class T> LG_INLINE void load(T (*rows)[W], const T* first, Index stride) const {
    const T* entries[W];
    locate(first, stride, entries);
    if (N == 1 && stride == 1 && count == W) {
      std::memcpy(rows, first, sizeof *rows);
    } else if constexpr (std::is_floating_point_v<T>) {
      Pack<T, W> vectors[N];
      to_lanes<W, N>(entries, 0, vectors);
      std::memcpy(rows, vectors, sizeof vectors);
    } else {
      for (int k = 0; k < N * W; ++k) rows[k / W][k % W] = entries[k % W][k / W];
    }
  }

  template <int N, class T> LG_INLINE void store(T (*rows)[W], T* first, Index stride) const {
    T* entries[W];
    locate(first, stride, entries);
    if (N == 1 && stride == 1 && count == W) {
      std::memcpy(first, rows, sizeof *rows);
    } else if constexpr (std::is_floating_point_v<T>) {
      Pack<T, W> vectors[N];
      std::memcpy(vectors, rows, sizeof vectors);
      from_lanes<W, N>(vectors, entries, 0);
    } else {
      for (int k = 0; k < N * W; ++k) entries[k % W][k / W] = rows[k / W][k % W];
    }
  }

 private:
  template <class T> LG_INLINE void locate(T* first, Index stride, T** entries) const {
#pragma GCC unroll 16
    for (int l = 0; l < W; ++l) entries[l] = first + std::min<Index>(l, count - 1) * stride;
  }
};

// Calls body(o, i, j, entries) for the entries from j on, until all are covered. `cost` is that of one.
template <class T, class F>
void each_group(const ErrorContext& context, Index outer, Index rows, Index cols, double cost, const F& body) {
  constexpr int W = std::min(host_lanes<T>, 16);
  const Index groups = (cols + W - 1) / W;
  share(context, outer * rows * groups, cost * outer * rows * cols, [=](Index first, Index last) {
    const F local = body;  // a copy that stores through its pointers can't change
    Index row = first / groups, j = first % groups * W;
    for (Index task = first; task < last; ++task) {
      local(outer > 1 ? row / rows : 0, outer > 1 ? row % rows : row, j, Entries<W>{std::min<Index>(W, cols - j)});
      if ((j += W) >= cols) j = 0, ++row;
    }
  });
}

}  // namespace lg
