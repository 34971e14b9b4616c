// QR of a large matrix. Reflections are gathered into blocks, which leaves nearly all the work to matrix products.
#pragma once

#include "gemm.h"
#include "medium_decomposer.h"

namespace lg::blocked {

// The product of a panel's reflections, in the compact form I - V T Vᴴ.
template <class T> class Reflections {
 public:
  Reflections(Matrix<const T> panel, const T* tau)
      : space_((panel.rows + panel.cols) * panel.cols),
        v_{space_.data(), panel.rows, panel.cols, 1, panel.rows},
        t_{space_.data() + panel.rows * panel.cols, panel.cols, panel.cols, 1, panel.cols} {
    const Index count = panel.cols;
    copy(panel, v_);
    for (Index j = 0; j < count; ++j) std::fill_n(&v_(0, j), j, T{}), v_(j, j) = splat<T>(1);
    // Column k of T is -tau times the T so far, times column k of VᴴV. It takes that column's place.
    multiply(adjoint(v_), v_, t_);
    for (Index k = 0; k < count; ++k) {
      T* const column = &t_(0, k);
      for (Index j = 0; j < k; ++j) {
        const T factor = T{} - std::exchange(column[j], T{}) * tau[k];
        for (Index i = 0; i <= j; ++i) column[i] = plus_product(column[i], t_(i, j), factor);
      }
      column[k] = tau[k];
      std::fill(column + k + 1, column + count, T{});
    }
  }

  // x = Q x, or Qᴴ x.
  void apply(Matrix<T> x, bool is_adjoint) const {
    const Workspace<T> first(v_.cols * x.cols), second(v_.cols * x.cols);
    const Matrix<T> projected = first.column_major(v_.cols, x.cols), weights = second.column_major(v_.cols, x.cols);
    const double work = multiply_adds<T>(2.0 * x.rows * x.cols * v_.cols);
    const Index width = pieces_of(pieces_of(x.cols, threads_for(work)), 8) * 8;
    share(pieces_of(x.cols, width), work, [&](Index begin, Index end) {
      const auto own = [&](Matrix<T> m) { return m.col_range(begin * width, std::min(end * width, x.cols)); };
      multiply(adjoint(v_), own(x), own(projected));
      multiply(is_adjoint ? adjoint(t_) : Matrix<const T>(t_), own(projected), own(weights));
      Product<T>::run(splat<T>(-1), v_, own(weights), splat<T>(1), own(x));
    });
  }

 private:
  static Matrix<const T> adjoint(Matrix<const T> a) { return a.t().conj(); }
  static void multiply(Matrix<const T> a, Matrix<const T> b, Matrix<T> c) {
    Product<T>::run(splat<T>(1), a, b, T{}, c);
  }

  Workspace<T> space_;
  Matrix<T> v_, t_;
};

template <class T> struct Decomposer : medium::Decomposer<T> {
  using Out = Matrix<T>;
  using Unblocked = medium::Decomposer<T>;

  void geqrf(Out a, T* tau) const override {
    if (a.cols <= narrowest) return narrow_geqrf(a, tau);
    if (is_in_cache(a)) return Unblocked::geqrf(a, tau);
    const Index steps = std::min(a.rows, a.cols), width = panel_width(a);
    for (Index k = 0; k < steps; k += width) {
      const Index end = std::min(k + width, steps);
      const Out panel = a.block(k, k, a.rows - k, end - k);
      geqrf(panel, tau + k);
      if (end < a.cols) Reflections<T>(panel, tau + k).apply(a.block(k, end, a.rows - k, a.cols - end), true);
    }
  }

  void qr(Out a, Out q) const override {
    if (is_in_cache(a) && is_in_cache(q)) return Unblocked::qr(a, q);
    if (std::max(a.cols, q.cols) <= narrowest) return narrow_qr(a, q);
    const Index steps = std::min(a.rows, a.cols), width = panel_width(q);
    const Workspace<T> tau(steps);
    geqrf(a, tau.data());
    fill(q, T{});
    for (Index k = 0; k < std::min(q.rows, q.cols); ++k) q(k, k) = splat<T>(1);
    for (Index k = (steps - 1) / width * width; k >= 0; k -= width)
      Reflections<T>(a.block(k, k, a.rows - k, std::min(width, steps - k)), &tau[k])
          .apply(q.block(k, k, q.rows - k, q.cols - k), false);
  }

 private:
  static constexpr Index narrowest = 16;
  static bool is_in_cache(Out a) { return a.rows * a.cols * sizeof(T) <= 80 * 80 * 8; }
  static Index panel_width(Out a) { return a.cols > 512 ? 64 : a.cols > 64 ? 32 : narrowest; }

  // A narrow matrix has no blocks, and has its vectors along its columns.
  static void narrow_qr(Out a, Out q) {
    const medium::Padded<T> work(a.t()), basis(q.cols, q.rows);
    unblocked::qr(medium::Vectorised<T>{work.matrix.t()}, medium::Vectorised<T>{basis.matrix.t()});
    copy(work.matrix.t(), a), copy(basis.matrix.t(), q);
  }
  static void narrow_geqrf(Out a, T* tau) {
    const medium::Padded<T> work(a.t());
    unblocked::geqrf(medium::Vectorised<T>{work.matrix.t()}, [=](Index k, T factor) { tau[k] = factor; });
    copy(work.matrix.t(), a);
  }
};

}  // namespace lg::blocked
