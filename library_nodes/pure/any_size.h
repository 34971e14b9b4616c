// The lanes of pure/lanes.h for sizes that are known only at run time, with tiles in a workspace.
#pragma once

#include "../cpu/workspace.h"
#include "lanes.h"
#include "small.h"

namespace lg::small {

template <class T> class AnySize : public Many<T> {
  static constexpr int W = Many<T>::lanes;
  template <class S> using Held = std::conditional_t<std::is_same_v<S, T>, Lanes<T, W>, Lanes<Real<T>, W>>;

 public:
  // Calls body(group) until the batch is covered. No operand has more than `area` elements. `work` is that of one
  // entry.
  template <class F>
  static void sweep(const ErrorContext& context, Dims batch, Index area, double work, const F& body) {
    const Index count = volume(batch);
    share(context, (count + W - 1) / W, count * work / W, [&](Index begin, Index end) {
      constexpr Index most_tiles = 5;
      const Workspace<Lanes<T, W>> space(most_tiles * area + 1);
      for (Index group = begin; group < end; ++group) {
        AnySize entries({context, batch, group * W, count - 1}, space.data(), area);
        body(entries);
      }
    });
  }

  // A tile for the matrices of `stack`. An unwired one has a single element.
  template <class S> Matrix<Held<S>> blank(const Stack<S>& stack) {
    const Index rows = std::max<Index>(stack.first.rows, 1), cols = std::max<Index>(stack.first.cols, 1);
    return {reinterpret_cast<Held<S>*>(std::exchange(free_, free_ + rows * cols)), rows, cols, cols, 1};
  }

  template <class S> Matrix<Held<S>> load(const Stack<const S>& from) {
    const auto tile = blank(Stack<S>{{nullptr, from.first.rows, from.first.cols}});
    transfer(tile, from);
    return tile;
  }

  template <class S> void store(Matrix<Held<S>> tile, const Stack<S>& to) const {
    if (to.first.data) transfer(tile, to);
  }

  // Stores a kernel's main result and its status, after checking that.
  template <class S>
  void finish(Matrix<Held<S>> tile, const Stack<S>& to, Matrix<Held<int>> code, const Stack<int>& status) const {
    this->check(this->context_.origin, this->context_.checks, code, tile);
    store(tile, to);
    store(code, status);
  }

 private:
  AnySize(Many<T> entries, Lanes<T, W>* space, Index area) : Many<T>(entries), spare_(space), free_(space + area) {}

  // Loads if S is const, and else stores.
  template <class E, class S> __attribute__((noinline)) void transfer(Matrix<E> tile, const Stack<S>& stack) const {
    constexpr bool loading = std::is_const_v<S>;
    using R = Real<std::remove_const_t<S>>;
    std::conditional_t<loading, const R, R>* entries[W];
    this->locate(stack, entries);
    if constexpr (!std::is_same_v<std::remove_const_t<S>, T>) {
      for (Index i = 0; i < tile.rows; ++i)
        for (int l = 0; l < W; ++l) {
          if constexpr (loading) tile(i, 0)[l] = entries[l][i * stack.first.down];
          else entries[l][i * stack.first.down] = tile(i, 0)[l];
        }
    } else {
      // Runs of adjacent elements move fastest, so a column-major matrix goes through the spare tile.
      const bool flip = stack.first.down == 1 && stack.first.across != 1 && tile.cols > 1;
      const Matrix<S> m = stack.first.t(flip);
      const Matrix<E> flat{flip ? spare_ : tile.data, m.rows, m.cols, m.cols, 1};
      if (flip && !loading) unblocked::tabulate(flat, [&](Index i, Index j) { return tile(j, i); });
      const Index run = m.across != 1 && m.cols > 1 ? 1 : m.down != m.cols && m.rows > 1 ? m.cols : m.rows * m.cols;
      constexpr Index parts = is_complex<T> ? 2 : 1;
      for (Index k = 0; k < m.rows * m.cols; k += run)
        move<W>(entries, k ? (k / m.cols * m.down + k % m.cols * m.across) * parts : 0, run * parts,
                reinterpret_cast<Real<E>*>(flat.data + k));
      if (flip && loading) unblocked::tabulate(tile, [&](Index i, Index j) { return flat(j, i); });
    }
  }

  template <int N, class R, class V> LG_INLINE static void move(R* const* entries, Index at, Index count, V* vectors) {
    for (; count >= N; count -= N, at += N, vectors += N) {
      if constexpr (std::is_const_v<R>) to_lanes<W, N, N>(entries, at, vectors);
      else from_lanes<W, N, N>(vectors, entries, at);
    }
    if constexpr (N > 1) move<N / 2>(entries, at, count, vectors);
  }

  Lanes<T, W>*spare_, *free_;
};

}  // namespace lg::small
