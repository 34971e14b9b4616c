// Copies between any two layouts, in tiles that fit the cache.
#pragma once

#include "../cpu/axes.h"
#include "../cpu/threads.h"
#include "../cpu/workspace.h"
#include "shuffle.h"

namespace lg {

namespace copying {

constexpr Index tile = 64;

// Calls visit(start) for pieces of N that cover [0, count). The last may overlap the one before.
template <Index N, class F> LG_INLINE void each_piece(Index count, F visit) {
  for (Index start = 0; start < count; start += N) visit(std::min(start, count - N));
}

// `from` has adjacent rows and `to` adjacent columns, and at least W of each.
template <int W, class T> LG_INLINE void transpose_in_registers(Matrix<const T> from, Matrix<T> to) {
  // A complex64 moves as one 8-byte number.
  using Word = std::conditional_t<is_complex<T>, double, T>;
  each_piece<W>(to.rows, [&](Index i) LG_INLINE_LAMBDA {
    each_piece<W>(to.cols, [&](Index j) LG_INLINE_LAMBDA {
      Pack<Word, W> square[W];
#pragma GCC unroll 8
      for (int k = 0; k < W; ++k) std::memcpy(square + k, from.data + i + (j + k) * from.across, sizeof *square);
      transpose_squares<W>(square);
#pragma GCC unroll 8
      for (int k = 0; k < W; ++k) std::memcpy(to.data + (i + k) * to.down + j, square + k, sizeof *square);
    });
  });
}

template <class T> LG_INLINE void by_element(Matrix<const T> from, Matrix<T> to) {
  for (Index i = 0; i < to.rows; ++i)
    for (Index j = 0; j < to.cols; ++j) to(i, j) = conj_if(from.conjugated, from(i, j));
}

// Both have adjacent columns, and at least N of them.
template <int N, class T> LG_INLINE void by_pieces(Matrix<const T> from, Matrix<T> to) {
  for (Index i = 0; i < to.rows; ++i) {
    const T* const source = &from(i, 0);
    T* const target = &to(i, 0);
    if (to.cols > 16 * N) std::memcpy(target, source, to.cols * sizeof(T));
    else each_piece<N>(to.cols, [&](Index j) LG_INLINE_LAMBDA { std::memcpy(target + j, source + j, N * sizeof(T)); });
  }
}

// On one thread, where `to` is best walked by rows. It uses the widest vectors that fit.
template <class T, int N = vector_bytes / sizeof(T)> void block(Matrix<const T> from, Matrix<T> to) {
  constexpr int W = std::min(8, N);
  if (to.across != 1 || from.conjugated) return by_element(from, to);
  if (from.across == 1 && to.cols >= N) return by_pieces<N>(from, to);
  if constexpr (sizeof(T) <= 8 && !std::is_same_v<T, bool>)
    if (from.down == 1 && std::min(to.rows, to.cols) >= W) return transpose_in_registers<W>(from, to);
  if constexpr (N > 2 && sizeof(T) >= 4) block<T, N / 2>(from, to);
  else by_element(from, to);
}

}  // namespace copying

// Copies an array of any rank. The two must not overlap.
template <class T> void copy_axes(const T* from, T* to, AxisList list, bool conjugate) {
  Axes outer(list);
  if (outer.count() == 0) return;
  const double work = outer.count();
  int fastest_in_target = outer.rank() - 1;
  for (int i = 0; i < outer.rank(); ++i)
    if (std::abs(outer[i].to) < std::abs(outer[fastest_in_target].to)) fastest_in_target = i;
  const bool transposing = fastest_in_target != outer.rank() - 1;
  const Axis cols = outer.take(fastest_in_target), rows = outer.take_innermost();

  constexpr Index area = copying::tile * copying::tile;
  const Index width = std::min(cols.extent, transposing ? area / std::min(rows.extent, copying::tile) : area);
  const Index height = area / width, across = pieces_of(cols.extent, width);
  const Index tiles = across * pieces_of(rows.extent, height);
  const auto copy_tiles = [&](Index source, Index target, Index begin, Index end) LG_INLINE_LAMBDA {
    const Matrix<const T> a{from + source, rows.extent, cols.extent, rows.from, cols.from, is_complex<T> && conjugate};
    const Matrix<T> b{to + target, rows.extent, cols.extent, rows.to, cols.to};
    for (Index t = begin; t < end; ++t) {
      const Index i = t ? t / across * height : 0, j = t ? t % across * width : 0;
      const Index m = std::min(height, b.rows - i), n = std::min(width, b.cols - j);
      copying::block(a.block(i, j, m, n), b.block(i, j, m, n));
    }
  };
  share(outer.count() * tiles, work, [&](Index first, Index last) {
    Index task = first / tiles * tiles;
    outer.walk(first / tiles, pieces_of(last, tiles), [&](Index source, Index target) LG_INLINE_LAMBDA {
      copy_tiles(source, target, std::max<Index>(first - task, 0), std::min(last - task, tiles));
      task += tiles;
    });
  });
}

// Does nothing where both are the same view.
template <class T> void copy(std::type_identity_t<Matrix<const T>> from, Matrix<T> to) {
  if (from.data == to.data && from.down == to.down && from.across == to.across && !from.conjugated) return;
  const bool flip = to.cols == 1 || (to.rows > 1 && std::abs(to.down) < std::abs(to.across));
  if (to.rows * to.cols <= 4 * copying::tile * copying::tile) return copying::block(from.t(flip), to.t(flip));
  copy_axes(from.data, to.data, {{to.rows, from.down, to.down}, {to.cols, from.across, to.across}}, from.conjugated);
}

// Calls visit(i, j) for each element in a part of the matrix, in memory order.
template <class T, class F> void for_each_element(Matrix<T> a, Part part, F visit) {
  const bool flip = std::abs(a.down) < std::abs(a.across);
  const Index lines = flip ? a.cols : a.rows, length = flip ? a.rows : a.cols;
  if (flip) part = transposed(part);
  share(lines, lines * length, [&](Index first, Index last) {
    for (Index line = first; line < last; ++line) {
      const Index begin = part == Part::upper ? line : 0,
                  end = part == Part::lower ? std::min(line + 1, length) : length;
      if (flip)
        for (Index k = begin; k < end; ++k) visit(k, line);
      else
        for (Index k = begin; k < end; ++k) visit(line, k);
    }
  });
}

template <class T> LG_INLINE void clear(T* first, Index count, Index stride) {
  if (stride == 1) std::memset(first, 0, count * sizeof(T));
  else
    for (Index k = 0; k < count; ++k) first[k * stride] = T{};
}

template <class T> void fill(Matrix<T> a, T value, Part part = Part::all) {
  for_each_element(a, part, [=](Index i, Index j) { a(i, j) = value; });
}

// a = factor a. A factor of 0 also clears NaN.
template <class T> void scale(Matrix<T> a, T factor) {
  if (factor == T{}) fill(a, T{});
  else if (!(factor == splat<T>(1)))
    for_each_element(a, Part::all, [=](Index i, Index j) { a(i, j) = factor * a(i, j); });
}

// Runs work(m) on `a` itself if `usable`, and else on a column-major copy, which is then copied back.
template <class T, class F> auto in_column_major_unless(bool usable, Matrix<T> a, F work) {
  const Workspace<T> space(usable ? 0 : a.rows * a.cols);
  const Matrix<T> staged = usable ? a : space.column_major(a.rows, a.cols);
  copy(a, staged);
  const Index status = work(staged);
  copy(staged, a);
  return status;
}

}  // namespace lg
