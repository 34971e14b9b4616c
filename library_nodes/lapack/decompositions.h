// LAPACK's QR, eigenvalue and singular value routines, on column-major matrices.
#pragma once

#include "../cpu/engine.h"
#include "../pure/copy.h"
#include "scipy.h"

namespace lg::scipy {

// Asks the routine how much it wants, which it says in T's precision, and then runs it.
template <class T, class F> Index with_workspace(Matrix<T> a, F routine) {
  make_way_for_library(multiply_adds<T>(4.0 * a.rows * a.cols * std::min(a.rows, a.cols)));
  T wanted{};
  int status = 0;
  routine(&wanted, -1, &status);
  const Index size = 1 + real(wanted) * 1.000001;
  const Workspace<T> work(size);
  routine(work.data(), size, &status);
  return std::abs(status);
}

template <class T> struct LibraryDecomposer : Decomposer<T> {
  using Out = Matrix<T>;
  using R = Real<T>;

  void geqrf(Out a, T* tau) const override {
    with_workspace(a, [&](T* work, Index size, int* status) {
      geqrf_(a.rows, a.cols, a.data, a.across, tau, work, size, status);
    });
  }

  void qr(Out a, Out q) const override {
    const Index steps = std::min(a.rows, a.cols);
    const Workspace<T> tau(steps);
    geqrf(a, tau.data());
    copy(a.col_range(0, steps), q.col_range(0, steps));
    with_workspace(q, [&](T* work, Index size, int* status) {
      orgqr_(q.rows, q.cols, steps, q.data, q.across, tau.data(), work, size, status);
    });
  }

  Index eigh(Out a, R* values, Out v) const override {
    const Index n = a.rows, reals = v.data ? 1 + 5 * n + 2 * n * n : n, ints = 3 + 5 * n;
    const Workspace<R> real_work(is_complex<T> ? reals : 0);
    const Workspace<int> int_work(ints);
    const char job = v.data ? 'V' : 'N';
    const Index code = with_workspace(a, [&](T* work, Index size, int* status) {
      if constexpr (is_complex<T>)
        syevd_(job, 'L', n, a.data, n, values, work, size, real_work.data(), reals, int_work.data(), ints, status);
      else syevd_(job, 'L', n, a.data, n, values, work, size, int_work.data(), ints, status);
    });
    if (v.data) copy(a, v);
    return code;
  }

  Index svd(Out a, R* values, Out u, Out vh) const override {
    const auto [least, most] = std::minmax(a.rows, a.cols);
    const Workspace<R> real_work(is_complex<T> ? least * (u.data ? std::max(5 * least + 7, 2 * (least + most) + 1) : 7)
                                               : 0);
    const Workspace<int> int_work(8 * least);
    const char job = !u.data ? 'N' : u.cols == a.rows && vh.rows == a.cols ? 'A' : 'S';
    return with_workspace(a, [&](T* work, Index size, int* status) {
      const auto call = [&](auto... more) {
        gesdd_(job, a.rows, a.cols, a.data, a.rows, values, u.data, a.rows, vh.data, std::max<Index>(vh.rows, 1), work,
               size, more..., int_work.data(), status);
      };
      if constexpr (is_complex<T>) call(real_work.data());
      else call();
    });
  }

 private:
  static inline Routine<T> geqrf_{lapack, "geqrf"}, orgqr_{lapack, is_complex<T> ? "ungqr" : "orgqr"};
  static inline Routine<T> syevd_{lapack, is_complex<T> ? "heevd" : "syevd"}, gesdd_{lapack, "gesdd"};
};

}  // namespace lg::scipy
