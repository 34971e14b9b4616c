// Copies between any two layouts, in tiles that fit the cache.
#pragma once

#include "../cpu/axes.h"
#include "../cpu/threads.h"
#include "../cpu/workspace.h"
#include "shuffle.h"

namespace lg {

namespace copying {

constexpr Index tile = 64;

// `from` has adjacent rows and `to` adjacent columns. Returns the side of the squares it copied.
template <class T> Index transpose_in_registers(Matrix<const T> from, Matrix<T> to) {
  // A complex64 moves as one 8-byte number.
  using Word = std::conditional_t<is_complex<T>, double, T>;
  constexpr int W = std::min<int>(8, vector_bytes / sizeof(Word));
  for (Index i = 0; i + W <= to.rows; i += W)
    for (Index j = 0; j + W <= to.cols; j += W) {
      Pack<Word, W> square[W];
#pragma GCC unroll 8
      for (int k = 0; k < W; ++k) std::memcpy(square + k, &from(i, j + k), sizeof *square);
      transpose_squares<W>(square);
#pragma GCC unroll 8
      for (int k = 0; k < W; ++k) std::memcpy(&to(i + k, j), square + k, sizeof *square);
    }
  return W;
}

template <class T> LG_INLINE void by_element(Matrix<const T> from, Matrix<T> to) {
  for (Index i = 0; i < to.rows; ++i)
    for (Index j = 0; j < to.cols; ++j) to(i, j) = conj_if(from.conjugated, from(i, j));
}

// On one thread, where `to` is best walked by rows.
template <class T> LG_INLINE void block(Matrix<const T> from, Matrix<T> to) {
  if (to.across == 1 && to.cols >= 8 && !from.conjugated) {
    if (from.across == 1) {
      for (Index i = 0; i < to.rows; ++i) std::memcpy(&to(i, 0), &from(i, 0), to.cols * sizeof(T));
      return;
    }
    if constexpr (sizeof(T) <= 8 && !std::is_same_v<T, bool>) {
      if (from.down == 1) {
        const Index side = transpose_in_registers(from, to), rows = to.rows / side * side, cols = to.cols / side * side;
        by_element(from.block(0, cols, rows, to.cols - cols), to.block(0, cols, rows, to.cols - cols));
        from = from.row_range(rows, to.rows), to = to.row_range(rows, to.rows);
      }
    }
  }
  by_element(from, to);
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
  if (to.rows * to.cols <= 64) return copying::by_element(from, to);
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
