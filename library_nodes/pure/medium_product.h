// Products of matrices that fit the cache. Their operands are read where they are, since packing would not pay.
#pragma once

#include "../cpu/engine.h"
#include "registers.h"

namespace lg::medium {

// c = alpha a b + beta c, in the rows [top, bottom) and one strip of columns. The rows of b have at least one vector. A
// last vector that is not full moves left until it is, so nothing outside b and c is touched.
template <class T, Index Vectors>
__attribute__((noinline)) void multiply_strip(T alpha, const Matrix<const T>& a, const Matrix<const T>& b, T beta,
                                              const Matrix<T>& target, Parts parts, Index top, Index bottom,
                                              Index left) {
  constexpr Index W = width<T>, R = rows_beside<T, Vectors>;
  const Matrix<T> c = target;
  const Index right = std::min(left + Vectors * W, c.cols), last = std::max<Index>(right - W, 0) - left;
  const bool in_vectors = c.across == 1 && c.cols >= W;
  if (parts.c == Part::lower) top = std::max(top, left);
  if (parts.c == Part::upper) bottom = std::min(bottom, right);
  for (Index i = top; i < bottom; i += R) {
    const Index height = std::min(R, bottom - i);
    const auto [begin, end] = parts.terms(i, i + height, left, right, a.cols);
    Block<T, R, Vectors> sums;
    sums.each([](Vector<T>& sum, Index, Index) LG_INLINE_LAMBDA { sum = Vector<T>{}; });
    sums.add(a.block(i, begin, height, end - begin), &b(begin, left), b.down, last);
    if (!(alpha == splat<T>(1))) sums.each([=](Vector<T>& sum, Index, Index) LG_INLINE_LAMBDA { sum = alpha * sum; });
    const auto start = [=](Index v) LG_INLINE_LAMBDA { return left + (v + 1 < Vectors ? v * W : last); };
    const bool is_whole = height == R && holds(parts.c, i, right - 1) && holds(parts.c, i + R - 1, left);
    if (in_vectors && is_whole && (Vectors > 1 || last == 0)) {
      // All are read before any is written, since two may overlap.
      if (!(beta == T{}))
        sums.each([&](Vector<T>& sum, Index r, Index v) LG_INLINE_LAMBDA {
          sum = plus_product(sum, beta, read_lanes<W>(c.data + (i + r) * c.down + start(v)));
        });
      sums.each([&](Vector<T>& sum, Index r, Index v)
                    LG_INLINE_LAMBDA { write_lanes<W>(sum, c.data + (i + r) * c.down + start(v)); });
      continue;
    }
    T spilled[R][Vectors * W];
    sums.each([&](Vector<T>& sum, Index r, Index v) LG_INLINE_LAMBDA { write_lanes<W>(sum, &spilled[r][v * W]); });
    if (Vectors == 1 && !in_vectors && c.across == 1 && parts.c == Part::all && beta == T{}) {
      copying::block<T>({spilled[0], height, c.cols, W, 1}, c.row_range(i, i + height));
      continue;
    }
    for (Index r = 0; r < height; ++r) {
      const Index first = parts.c == Part::upper ? std::max(left, i + r) : left;
      const Index after = parts.c == Part::lower ? std::min(right, i + r + 1) : right;
      for (Index v = 0; v < Vectors; ++v) {
        const Index j0 = start(v), from = std::max(first, left + v * W), to = std::min(after, left + v * W + W);
        if (in_vectors) {
          const Vector<T> old = read_lanes<W>(&c(i + r, j0)), sum = read_lanes<W>(&spilled[r][v * W]);
          const auto wanted = (lane_numbers<T>() >= Real<T>(from - j0)) & (lane_numbers<T>() < Real<T>(to - j0));
          write_lanes<W>(select(wanted, beta == T{} ? sum : plus_product(sum, beta, old), old), &c(i + r, j0));
        } else {
          for (Index j = from; j < to; ++j) {
            const T sum = spilled[r][v * W + j - j0];
            c(i + r, j) = beta == T{} ? sum : plus_product(sum, beta, c(i + r, j));
          }
        }
      }
    }
  }
}

// c = alpha a b + beta c, in one part of c.
template <class T> void multiply(T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c, Parts parts) {
  const auto by_bands = [&](Matrix<const T> rows) {
    // A band of `a` stays in the first-level cache while the strips of b pass.
    constexpr Index band = 24;
    const double work = multiply_adds<T>(1.0 * c.rows * c.cols * a.cols) + 1.0 * c.rows * (a.cols + c.cols);
    share(pieces_of(c.rows, band), work, [&](Index first, Index last) {
      for (Index top = first * band; top < last * band; top += band)
        each_strip<T>(0, c.cols, [&](Index left, auto vectors) LG_INLINE_LAMBDA {
          multiply_strip<T, vectors>(alpha, a, rows, beta, c, parts, top, std::min(top + band, c.rows), left);
        });
    });
  };
  const bool is_readable = b.across == 1 && !b.conjugated && b.cols >= width<T>;
  if (is_readable && !(rows_collide<T>(b.down) && std::min(b.rows, c.rows) > 32)) by_bands(b);
  else by_bands(Padded<T>(b).matrix);
}

}  // namespace lg::medium
