// The pure engine. Each algorithm halves its matrix until a piece is small, which leaves nearly
// all the work to matrix products.
#pragma once

#include "gemm.h"
#include "jacobi.h"

namespace lg::blocked {

// Where to cut n: near the middle, on a multiple of the vector tiles.
constexpr Index halve(Index n) { return n <= 16 ? 8 : (n + 16) / 32 * 16; }

// Applies pivots[begin..end) to the rows of a, or undoes them.
template <class T> void permute_rows(Matrix<T> a, Matrix<const int> pivots, Index begin, Index end, bool undo = false) {
  const Index group = std::abs(a.down) < std::abs(a.across) ? 4 : 64;
  share(pieces_of(a.cols, group), 4.0 * a.cols * (end - begin), [=](Index first, Index last) {
    for (Index left = first * group; left < std::min(last * group, a.cols); left += group)
      for (Index step = begin, right = std::min(left + group, a.cols); step < end; ++step) {
        const Index k = undo ? begin + end - 1 - step : step, other = pivots(k, 0) - 1;
        for (Index j = left; j < right; ++j) std::swap(a(k, j), a(other, j));
      }
  });
}

template <class T> struct Solver {
  using In = Matrix<const T>;
  using Out = Matrix<T>;
  static constexpr Index leaf = 16, W = host_lanes<T>;

  static void subtract_product(In a, In b, Out c, Part part = Part::all) {
    Product<T>::run(splat<T>(-1), a, b, splat<T>(1), c, {.c = part});
  }

  static void trsm(In a, bool lower, bool unit, Out x) {
    // Columns are independent, so threads take many each if there are enough.
    const double work = multiply_adds<T>(0.5 * a.rows * a.rows * x.cols) + 1.0 * a.rows * x.cols;
    const Index threads = threads_for(work);
    if (threads == 1 || x.cols < 32 * threads) return solve(a, lower, unit, x);
    const Index width = pieces_of(pieces_of(x.cols, threads), 16) * 16;
    share(pieces_of(x.cols, width), work, [&](Index first, Index last) {
      solve(a, lower, unit, x.col_range(first * width, std::min(last * width, x.cols)));
    });
  }

  static void solve(In a, bool lower, bool unit, Out x) {
    const Index n = a.rows, h = halve(n);
    if (n <= leaf) return solve_leaf(a, lower, unit, x);
    const Index first = lower ? 0 : h, second = lower ? h : 0, solved = lower ? h : n - h, rest = n - solved;
    const Out done = x.row_range(first, first + solved), remaining = x.row_range(second, second + rest);
    solve(a.block(first, first, solved, solved), lower, unit, done);
    subtract_product(a.block(second, first, rest, solved), done, remaining);
    solve(a.block(second, second, rest, rest), lower, unit, remaining);
  }

  // Right-hand sides go into vector lanes.
  static void solve_leaf(In a, bool lower, bool unit, Out x) {
    if (x.cols < 3) return unblocked::substitute(a, lower, unit, a.conjugated, x);
    constexpr Index vectors = 4;
    for (Index left = 0; left < x.cols; left += vectors * W) {
      Lanes<T, W> space[leaf * vectors];
      const Out part = x.col_range(left, std::min(left + vectors * W, x.cols));
      const Matrix<Lanes<T, W>> lanes{space, x.rows, pieces_of(part.cols, W), vectors, 1};
      if (part.cols % W)
        for (Index i = 0; i < x.rows; ++i) lanes(i, lanes.cols - 1) = Lanes<T, W>{};
      if constexpr (is_complex<T>) {
        for (Index i = 0; i < x.rows; ++i)
          for (Index j = 0; j < part.cols; ++j) set_lane(lanes(i, j / W), j % W, part(i, j));
        unblocked::substitute(a, lower, unit, a.conjugated, lanes);
        unblocked::tabulate(part, [&](Index i, Index j) { return lane(lanes(i, j / W), j % W); });
      } else {
        const Out flat{reinterpret_cast<T*>(space), x.rows, part.cols, vectors * W, 1};
        copying::block<T>(part, flat);
        unblocked::substitute(a, lower, unit, false, lanes);
        copying::block<T>(In(flat).t(part.down == 1), part.t(part.down == 1));
      }
    }
  }

  static Index potrf(Out a) {
    const Index n = a.rows, h = halve(n);
    if (n <= leaf) return unblocked::potrf(a);
    const Out corner = a.block(0, 0, h, h), below = a.block(h, 0, n - h, h), rest = a.block(h, h, n - h, n - h);
    if (const Index status = potrf(corner)) return status;
    trsm(In(corner).conj(), true, false, below.t());
    subtract_product(below, In(below).t().conj(), rest, Part::lower);
    const Index status = potrf(rest);
    return status ? status + h : 0;
  }

  static Index getrf(Out a, int* pivots) {
    const Index steps = std::min(a.rows, a.cols);
    if (a.cols <= 8) return getrf_leaf(a, pivots);
    const Index h = std::min(steps, halve(steps));
    const Matrix<const int> swaps{pivots, steps, 1, 1, 1};
    const Out left = a.col_range(0, h), right = a.col_range(h, a.cols);
    const Index status = getrf(left, pivots);
    permute_rows(right, swaps, 0, h);
    trsm(left.row_range(0, h), true, true, right.row_range(0, h));
    if (h == steps) return status;
    subtract_product(left.row_range(h, a.rows), right.row_range(0, h), right.row_range(h, a.rows));
    const Index later = getrf(right.row_range(h, a.rows), pivots + h);
    for (Index k = h; k < steps; ++k) pivots[k] += h;
    permute_rows(left, swaps, h, steps);
    return status ? status : later ? later + h : 0;
  }

  // The first of the largest. As in LAPACK, NaN is chosen only where it already stands.
  static Index pivot_row(const T* column, Index begin, Index end) {
    Real<T> largest = magnitude(column[begin]);
    if (largest != largest) return begin;
#pragma omp simd reduction(max : largest)
    for (Index i = begin; i < end; ++i) {
      const Real<T> size = magnitude(column[i]);
      largest = size > largest ? size : largest;
    }
    for (Index i = begin; i < end; ++i)
      if (magnitude(column[i]) == largest) return i;
    return begin;
  }

  // A tall panel, with vectors running down its columns.
  static Index getrf_leaf(Out a, int* pivots) {
    Index status = 0;
    for (Index k = 0; k < std::min(a.rows, a.cols); ++k) {
      T* const column = &a(0, k);
      const Index row = pivot_row(column, k, a.rows);
      pivots[k] = row + 1;
      for (Index j = 0; j < a.cols; ++j) std::swap(a(k, j), a(row, j));
      if (column[k] == T{}) {
        if (!status) status = k + 1;
      } else {
        const Divisor<T> over_pivot(column[k]);
#pragma omp simd
        for (Index i = k + 1; i < a.rows; ++i) column[i] = over_pivot(column[i]);
      }
      for (Index j = k + 1; j < a.cols; ++j) {
        T* const other = &a(0, j);
        const T factor = other[k];
#pragma omp simd
        for (Index i = k + 1; i < a.rows; ++i) other[i] = minus_product(other[i], column[i], factor);
      }
    }
    return status;
  }
};

// Unblocked: for large matrices it is there to need no library, and not for speed.
template <class T> struct PureDecomposer : Decomposer<T> {
  using Out = Matrix<T>;

  void geqrf(Out a, T* tau) const override {
    if constexpr (Inexact<T>) unblocked::geqrf(a, [=](Index k, T factor) { tau[k] = factor; });
  }
  void qr(Out a, Out q) const override {
    if constexpr (Inexact<T>) unblocked::qr(a, q);
  }
  Index eigh(Out a, Real<T>* values, Out v) const override {
    if constexpr (Inexact<T>) return unblocked::eigh(a, Matrix<Real<T>>{values, a.rows, 1, 1, 1}, v, v.data);
    return 0;
  }
  Index svd(Out a, Real<T>* values, Out u, Out vh) const override {
    if constexpr (Inexact<T>)
      return unblocked::svd(a, Matrix<Real<T>>{values, std::min(a.rows, a.cols), 1, 1, 1}, u, vh, u.data);
    return 0;
  }
};

template <class T> struct PureEngine : Engine<T> {
  using In = Matrix<const T>;
  using Out = Matrix<T>;

  bool is_pure() const override { return true; }
  bool runs_side_by_side(double) const override { return true; }
  const Decomposer<T>& decomposer() const override {
    static constexpr PureDecomposer<T> own;
    return own;
  }

  void gemm(T alpha, In a, In b, T beta, Out c) const override {
    if (a.cols == 0) scale(c, beta);
    else Product<T>::run(alpha, a, b, beta, c);
  }
  void gemm(T alpha, In a, In b, T beta, Out c, Parts parts) const override {
    if (a.cols == 0) scale(c, beta);
    else Product<T>::run(alpha, a, b, beta, c, parts);
  }
  void syrk(In a, bool hermitian, Out c) const override {
    Product<T>::run(splat<T>(1), a, a.t().conj(hermitian), T{}, c, {.c = Part::lower});
  }
  // Integers have products only.
  void trsm(In a, bool lower, bool unit, Out x) const override {
    if constexpr (Inexact<T>) Solver<T>::trsm(a, lower, unit, x);
  }
  Index getrf(Out a, int* pivots) const override {
    if constexpr (Inexact<T>) return Solver<T>::getrf(a, pivots);
    return 0;
  }
  Index potrf_lower(Out a) const override {
    if constexpr (Inexact<T>) return Solver<T>::potrf(a);
    return 0;
  }
};

}  // namespace lg::blocked

template <class T> const lg::Engine<T>& lg::pure() {
  static constexpr blocked::PureEngine<T> engine;
  return engine;
}
