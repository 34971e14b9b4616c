// The pure engine. Each algorithm halves its matrix until a piece is small, which leaves nearly
// all the work to matrix products.
#pragma once

#include "blocked_qr.h"
#include "gemm.h"
#include "medium_solver.h"

namespace lg::blocked {

// Where to cut n: near the middle, on a multiple of the vector tiles.
constexpr Index halve(Index n) { return n <= 16 ? 8 : (n + 16) / 32 * 16; }

// Applies pivots[begin..end) to the rows of a, or undoes them.
template <class T> void permute_rows(Matrix<T> a, Matrix<const int> pivots, Index begin, Index end, bool undo = false) {
  const Index group = std::abs(a.down) < std::abs(a.across) ? 4 : 256;
  share(pieces_of(a.cols, group), 4.0 * a.cols * (end - begin), [=](Index first, Index last) {
    for (Index left = first * group; left < std::min(last * group, a.cols); left += group)
      for (Index step = begin, width = std::min(group, a.cols - left); step < end; ++step) {
        const Index k = undo ? begin + end - 1 - step : step;
        T *const one = &a(k, left), *const other = &a(pivots(k, 0) - 1, left);
        if (one == other) continue;
        if (a.across == 1) {
#pragma omp simd
          for (Index j = 0; j < width; ++j) std::swap(one[j], other[j]);
        } else {
          for (Index j = 0; j < width; ++j) std::swap(one[j * a.across], other[j * a.across]);
        }
      }
  });
}

template <class T> struct Solver {
  using In = Matrix<const T>;
  using Out = Matrix<T>;
  // The largest factorisation and triangle that the medium kernels take whole, and their widest tall panel.
  static constexpr Index leaf = 256, largest_triangle = 128, widest_panel = 32;

  static void subtract_product(In a, In b, Out c, Part part = Part::all) {
    Product<T>::run(splat<T>(-1), a, b, splat<T>(1), c, {.c = part});
  }

  // Right-hand sides are independent, so threads take many each if there are enough.
  template <class F> static void share_columns(Out x, F body) {
    const double work = multiply_adds<T>(0.5 * x.rows * x.rows * x.cols) + 2.0 * x.rows * x.cols;
    const Index threads = threads_for(work);
    if (threads == 1 || x.cols < 32 * threads) return body(0, x.cols);
    const Index width = pieces_of(pieces_of(x.cols, threads), 16) * 16;
    share(pieces_of(x.cols, width), work,
          [&](Index first, Index last) { body(first * width, std::min(last * width, x.cols)); });
  }

  static void trsm(In a, bool lower, bool unit, Out x) {
    share_columns(x, [&](Index left, Index right) { solve(a, lower, unit, x.col_range(left, right)); });
  }

  // Whether the medium kernels take a whole triangle for these right-hand sides. They leave lanes idle if those are
  // few.
  static bool is_medium(Out x) { return x.rows <= (x.cols < 3 ? widest_panel : largest_triangle); }

  static void solve(In a, bool lower, bool unit, Out x) {
    const Index n = a.rows, h = halve(n);
    if (n == 0) return;
    if (is_medium(x)) return medium::staged<T>(x, x, [&](Out rows) { medium::substitute(a, lower, unit, rows); });
    const Index first = lower ? 0 : h, second = lower ? h : 0, solved = lower ? h : n - h, rest = n - solved;
    const Out done = x.row_range(first, first + solved), remaining = x.row_range(second, second + rest);
    solve(a.block(first, first, solved, solved), lower, unit, done);
    subtract_product(a.block(second, first, rest, solved), done, remaining);
    solve(a.block(second, second, rest, rest), lower, unit, remaining);
  }

  static Index potrf(Out a) {
    const Index n = a.rows, h = halve(n);
    if (n <= 12) return unblocked::potrf(a);
    if (n <= leaf) return medium::potrf(a);
    const Out corner = a.block(0, 0, h, h), below = a.block(h, 0, n - h, h), rest = a.block(h, h, n - h, n - h);
    if (const Index status = potrf(corner)) return status;
    trsm(In(corner).conj(), true, false, below.t());
    subtract_product(below, In(below).t().conj(), rest, Part::lower);
    const Index status = potrf(rest);
    return status ? status + h : 0;
  }

  static Index getrf(In given, Out a, int* pivots) {
    const Index steps = std::min(a.rows, a.cols);
    if (Real<T> rows[8]; std::max(a.rows, a.cols) <= 8) {
      copy(given, a);
      const Index status = unblocked::getrf(a, Matrix<Real<T>>{rows, steps, 1, 1, 1});
      return std::copy_n(rows, steps, pivots), status;
    }
    if (a.cols <= widest_panel || std::max(a.rows, a.cols) <= leaf) return medium::getrf(given, a, pivots);
    copy(given, a);
    const Index h = std::min(steps, halve(steps));
    const Matrix<const int> swaps{pivots, steps, 1, 1, 1};
    const Out left = a.col_range(0, h), right = a.col_range(h, a.cols);
    const Index status = getrf(left, left, pivots);
    permute_rows(right, swaps, 0, h);
    trsm(left.row_range(0, h), true, true, right.row_range(0, h));
    if (h == steps) return status;
    const Out rest = right.row_range(h, a.rows);
    subtract_product(left.row_range(h, a.rows), right.row_range(0, h), rest);
    const Index later = getrf(rest, rest, pivots + h);
    for (Index k = h; k < steps; ++k) pivots[k] += h;
    permute_rows(left, swaps, h, steps);
    return status ? status : later ? later + h : 0;
  }
};

template <class T> struct PureEngine : Engine<T> {
  using In = Matrix<const T>;
  using Out = Matrix<T>;

  bool is_pure() const override { return true; }
  bool runs_side_by_side(double) const override { return true; }
  const lg::Decomposer<T>* decomposer(Index) const override {
    if constexpr (Inexact<T>) {
      static constexpr Decomposer<T> own;
      return &own;
    }
    return nullptr;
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
  Index getrf(In a, Out lu, int* pivots) const override {
    if constexpr (Inexact<T>) return Solver<T>::getrf(a, lu, pivots);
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
