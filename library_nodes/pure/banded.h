// Band matrices. Row j of the storage holds column j of the band, from its highest diagonal down.
// Like unblocked.h, these run on numbers or on vectors of lanes.
#pragma once

#include "householder.h"

namespace lg::banded {

using unblocked::note_failure, unblocked::swap_rows;

// The n×n matrix, of which only the band may be touched. `upper` diagonals lie above the main one.
template <class E> Matrix<E> unpacked(Matrix<E> band, Index upper) {
  return {band.data + upper * band.across, band.rows, band.rows, band.across, band.down - band.across};
}

// c -= a b, for blocks that are too thin for a blocked product.
template <class E, class A, class B> LG_INLINE void subtract_product(Matrix<E> c, Matrix<A> a, Matrix<B> b) {
  const auto by_rows = [](auto c, auto a, auto b) LG_INLINE_LAMBDA {
    for (Index i = 0; i < c.rows; ++i)
      for (Index k = 0; k < a.cols; ++k) {
        const E factor = a(i, k), *const from = &b(k, 0);
        E* const to = &c(i, 0);
        if (c.cols >= 8 && c.across == 1 && b.across == 1) {
#pragma omp simd
          for (Index j = 0; j < c.cols; ++j) to[j] = minus_product(to[j], factor, from[j]);
        } else {
          for (Index j = 0; j < c.cols; ++j) c(i, j) = minus_product(c(i, j), factor, b(k, j));
        }
      }
  };
  if (c.rows == 1 && c.cols == 1) c(0, 0) = c(0, 0) - unblocked::dot(a, false, b, false, 0, 0);
  else if (c.cols == 1 || (c.down == 1 && c.rows > 1)) by_rows(c.t(), b.t(), a.t());
  else by_rows(c, a, b);
}

template <class E> LG_INLINE void divide(Matrix<E> x, std::type_identity_t<E> divisor) {
  const Divisor<E> over(divisor);
  unblocked::tabulate(x, [&](Index i, Index j) LG_INLINE_LAMBDA { return over(x(i, j)); });
}

// The rows and columns that the elimination of column k involves.
template <class E> LG_INLINE Matrix<E> window(Matrix<E> a, Index k, Index below, Index beside) {
  return a.block(k, k, std::min(below + 1, a.rows - k), std::min(beside + 1, a.rows - k));
}

// As gbtrf, with the row that is passed on kept in registers.
template <class A, class E, class P> auto tridiagonal_lu(Matrix<A> a, Matrix<E> lu, Matrix<P> pivots) {
  const Index n = a.rows;
  Real<E> status{};
  E diagonal = a(0, 1), beside = n > 1 ? a(1, 0) : E{}, near{}, far{}, farther{};
  for (Index k = 0; k < n; ++k) {
    E next[] = {k + 1 < n ? a(k, 2) : E{}, k + 1 < n ? a(k + 1, 1) : E{}, k + 2 < n ? a(k + 2, 0) : E{}}, fill{};
    const auto swaps = magnitude(next[0]) > magnitude(diagonal);
    pivots(k, 0) = swaps ? splat<P>(k + 2) : splat<P>(k + 1);
    if (any(swaps))
      swap_where(swaps, diagonal, next[0]), swap_where(swaps, beside, next[1]), swap_where(swaps, fill, next[2]);
    const auto is_zero = magnitude(diagonal) == 0;
    if (__builtin_expect(any(is_zero), false)) note_failure(status, is_zero, k);
    const E factor = select(is_zero, E{}, Divisor<E>(diagonal)(next[0]));
    lu(k, 0) = far, lu(k, 1) = near, lu(k, 2) = diagonal, lu(k, 3) = factor;
    far = farther, near = beside, farther = fill;
    diagonal = minus_product(next[1], factor, beside), beside = minus_product(next[2], factor, fill);
  }
  return status;
}

// LU with partial pivoting. Swaps widen U by `lower` diagonals, for which `lu` has room. Pivots count from 1.
template <class A, class E, class P> auto gbtrf(Matrix<A> a, Matrix<E> lu, Matrix<P> pivots, Index lower) {
  using R = Real<E>;
  if (lower == 1 && a.cols == 3) return tridiagonal_lu(a, lu, pivots);
  const Index n = a.rows, upper = a.cols - 1;
  unblocked::tabulate(
      lu, [&](Index j, Index d) { return d >= lower && j + d >= upper && j + d - upper < n ? a(j, d - lower) : E{}; });
  R status{};
  for (Index k = 0, reach = 0; k < n; ++k) {
    Matrix<E> w = window(unpacked(lu, upper), k, lower, upper);
    R largest = magnitude(w(0, 0)), row{};
    for (Index i = 1; i < w.rows; ++i) {
      const R size = magnitude(w(i, 0));
      row = size > largest ? splat<R>(i) : row, largest = size > largest ? size : largest;
    }
    if constexpr (lane_count<R> == 1) pivots(k, 0) = k + 1 + Index(row);
    else pivots(k, 0) = row + splat<R>(k + 1);
    note_failure(status, largest == 0, k);
    // Only the rows that have been swapped up reach into the extra diagonals.
    for (int l = 0; l < lane_count<R>; ++l) reach = std::max(reach, k + Index(lane(row, l)) + upper - lower);
    w.cols = std::min(w.cols, reach - k + 1);
    if (any(row != 0)) swap_rows(w, 0, row);
    const Matrix<E> factors = w.block(1, 0, w.rows - 1, 1);
    divide(factors, select(largest == 0, splat<E>(1), w(0, 0)));
    subtract_product(w.block(1, 1, w.rows - 1, w.cols - 1), factors, w.block(0, 1, 1, w.cols - 1));
  }
  return status;
}

// How far below row k its pivot was.
template <class E, class P> LG_INLINE Real<E> distance(Matrix<P> pivots, Index k) {
  return splat<Real<E>>(pivots(k, 0) - splat<std::remove_const_t<P>>(k + 1));
}

// Solves for one column. A reciprocal keeps the division off the chain from each row to the next.
template <class A, class P, class E> void tridiagonal_solve(Matrix<A> lu, Matrix<P> pivots, Matrix<E> x) {
  const Index n = x.rows;
  E carried = x(0, 0);
  for (Index k = 0; k + 1 < n; ++k) {
    E next = x(k + 1, 0);
    if (const auto swaps = distance<E>(pivots, k) != 0; any(swaps)) swap_where(swaps, carried, next);
    x(k, 0) = carried, carried = minus_product(next, lu(k, 3), carried);
  }
  x(n - 1, 0) = carried;
  E last{}, before{}, near{}, far{}, farther{};
  for (Index k = n - 1; k >= 0; --k) {
    const E sum = minus_product(minus_product(x(k, 0), far, before), near, last);
    const Divisor<E> over(lu(k, 2));
    const bool is_tiny = any(magnitude(lu(k, 2)) < unblocked::Limits<Real<E>>::min());
    before = last, x(k, 0) = last = __builtin_expect(is_tiny, false) ? over(sum) : sum * over(splat<E>(1));
    far = farther, near = lu(k, 1), farther = lu(k, 0);
  }
}

template <class A, class P, class E> void gbtrs(Matrix<A> lu, Matrix<P> pivots, Matrix<E> x, Index lower, bool trans) {
  const Index n = x.rows, upper = lu.cols - 1 - lower;
  if (lower == 1 && upper == 2 && !trans && x.cols < 8) {
    for (Index j = 0; j < x.cols; ++j) tridiagonal_solve(lu, pivots, x.col_range(j, j + 1));
    return;
  }
  const Matrix<A> a = unpacked(lu, upper);
  const auto eliminate = [&](Index k, Index begin, Index end) LG_INLINE_LAMBDA {
    const Matrix<A> column = a.block(begin, k, end - begin, 1);
    if (trans) subtract_product(x.row_range(k, k + 1), column.t(), x.row_range(begin, end));
    else subtract_product(x.row_range(begin, end), column, x.row_range(k, k + 1));
  };
  const auto through_lower = [&](Index k) LG_INLINE_LAMBDA {
    const Index end = std::min(k + lower + 1, n);
    if (trans) eliminate(k, k + 1, end);
    if (const auto row = distance<E>(pivots, k); any(row != 0)) swap_rows(x.row_range(k, end), 0, row);
    if (!trans) eliminate(k, k + 1, end);
  };
  const auto through_upper = [&](Index k) LG_INLINE_LAMBDA {
    if (!trans) divide(x.row_range(k, k + 1), a(k, k));
    eliminate(k, std::max<Index>(k - upper, 0), k);
    if (trans) divide(x.row_range(k, k + 1), a(k, k));
  };
  for (Index k = 0; k < n && (trans || lower); ++k) trans ? through_upper(k) : through_lower(k);
  for (Index k = n - 1; k >= 0 && (!trans || lower); --k) trans ? through_lower(k) : through_upper(k);
}

// The band of A⁻ᵀ, laid out as `lu`. That is the gradient of log det A, so it is gbtrf run backwards.
template <class A, class P, class E> void gbtri(Matrix<A> lu, Matrix<P> pivots, Matrix<E> x, Index lower) {
  const Index upper = lu.cols - 1 - lower;
  unblocked::tabulate(x, [](Index, Index) { return E{}; });
  for (Index k = x.rows - 1; k >= 0; --k) {
    const Matrix<A> w = window(unpacked(lu, upper), k, lower, upper);
    const Matrix<E> g = window(unpacked(x, upper), k, lower, upper), rest = g.block(1, 1, g.rows - 1, g.cols - 1);
    const Matrix<A> factors = w.block(1, 0, rest.rows, 1).t();
    const Matrix<E> column = g.block(1, 0, rest.rows, 1);
    subtract_product(column, rest, w.block(0, 1, 1, rest.cols).t());
    subtract_product(g.block(0, 1, 1, rest.cols), factors, rest);
    g(0, 0) = splat<E>(1);
    divide(g.col_range(0, 1), w(0, 0));
    subtract_product(g.block(0, 0, 1, 1), factors, column);
    swap_rows(g, 0, distance<E>(pivots, k));
  }
}

// The position, from 1, of the first zero pivot, or 0.
template <class A> auto first_zero(Matrix<A> lu, Index lower) {
  Real<std::remove_const_t<A>> status{};
  for (Index k = 0; k < lu.rows; ++k)
    if (const auto is_zero = magnitude(lu(k, lu.cols - 1 - lower)) == 0; any(is_zero)) note_failure(status, is_zero, k);
  return status;
}

// A = Uᴴ U, in place, for the upper half of a band. `row` has room for one row of it.
template <class E> auto pbtrf(Matrix<E> band, E* row) {
  Real<E> status{};
  for (Index k = 0; k < band.rows; ++k) {
    const Matrix<E> w = window(unpacked(band, band.cols - 1), k, band.cols - 1, band.cols - 1);
    const auto root = square_root(real(w(0, 0)));
    note_failure(status, real(w(0, 0)) <= 0, k);
    w(0, 0) = splat<E>(root);
    for (Index j = 1; j < w.cols; ++j) {
      row[j] = conj_if(true, w(0, j) = over_real(w(0, j), root));
      subtract_product(w.block(1, j, j, 1), Matrix<E>{row + 1, j, 1, 1, 1}, w.block(0, j, 1, 1));
    }
  }
  return status;
}

}  // namespace lg::banded
