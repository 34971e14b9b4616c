// The textbook algorithms. They run on any matrix type with rows, cols and (i, j), and on
// elements that are numbers or vectors of lanes, so they never branch on a value.
#pragma once

#include <algorithm>

#include "../common/status.h"

namespace lg::unblocked {

template <class M> using Element = std::remove_cvref_t<decltype(std::declval<M>()(0, 0))>;
template <class M> constexpr bool unrolled = std::remove_cvref_t<M>::unrolled;

// A loop, unrolled completely for matrices that are small enough to live in registers. As a function that took a
// lambda, it would make the compiler optimise the body again at each level of nesting.
#define LG_EACH(M, i, begin, end, ...)              \
  do {                                              \
    const lg::Index i##_end = end;                  \
    if constexpr (lg::unblocked::unrolled<M>) {     \
      LG_UNROLL(8)                                  \
      for (lg::Index i = begin; i < i##_end; ++i) { \
        __VA_ARGS__;                                \
      }                                             \
    } else {                                        \
      for (lg::Index i = begin; i < i##_end; ++i) { \
        __VA_ARGS__;                                \
      }                                             \
    }                                               \
  } while (false)

template <class E, class R> LG_INLINE E times_real(E x, R factor) {
  if constexpr (is_complex<E>) return {x.re * factor, x.im * factor};
  else return x * factor;
}

// Makes `status` k + 1 where `failed` holds and nothing failed before.
template <class R, class Mask> LG_INLINE void note_failure(R& status, Mask failed, Index k) {
  status = (failed & (status == 0)) ? splat<R>(k + 1) : status;
}

// Swaps row k with row `other`, which is not above it and may differ between lanes.
template <class A, class R> LG_INLINE void swap_rows(A&& a, Index k, R other) {
  const auto swap = [&](Index i, auto mask)
                        LG_INLINE_LAMBDA { LG_EACH(A, j, 0, a.cols, swap_where(mask, a(k, j), a(i, j))); };
  if constexpr (on_device && unrolled<A>) {  // a GPU's registers can't be indexed
    LG_EACH(A, i, k + 1, a.rows, swap(i, other == R(i)));
  } else if constexpr (lane_count<R> == 1) {
    swap(Index(other), true);
  } else if (unrolled<A> || a.rows - k <= lane_count<R>) {
    LG_EACH(A, i, k + 1, a.rows, swap(i, other == splat<R>(i)));
  } else {
    // Fewer lanes than rows to choose from: visit only the rows that lanes ask for.
    for (int l = 0; l < lane_count<R>; ++l) {
      const Index i = other[l];
      if (i == k) continue;
      const auto asked = other == other[l];
      swap(i, asked);
      other = asked ? splat<R>(k) : other;
    }
  }
}

// LU with partial pivoting, in place. Pivots count from 1.
template <class A, class P> LG_INLINE auto getrf(A&& a, P&& pivots) {
  using E = Element<A>;
  using R = Real<E>;
  R status{};
  LG_EACH(A, k, 0, std::min<Index>(a.rows, a.cols), {
    R largest = magnitude(a(k, k)), row = splat<R>(k);
    LG_EACH(A, i, k + 1, a.rows, {
      const R size = magnitude(a(i, k));
      row = size > largest ? splat<R>(i) : row;
      largest = size > largest ? size : largest;
    });
    pivots(k, 0) = row + 1;
    swap_rows(a, k, row);
    note_failure(status, largest == 0, k);
    const Divisor<E> over_pivot(select(largest == 0, splat<E>(1), a(k, k)));
    LG_EACH(A, i, k + 1, a.rows, {
      const E factor = a(i, k) = over_pivot(a(i, k));
      LG_EACH(A, j, k + 1, a.cols, a(i, j) = minus_product(a(i, j), factor, a(k, j)));
    });
  });
  return status;
}

// Cholesky of the lower triangle, in place. NaN is no failure: it spreads.
template <class A> LG_INLINE auto potrf(A&& a) {
  using E = Element<A>;
  Real<E> status{};
  LG_EACH(A, j, 0, a.rows, {
    const auto remainder = [&](Index i) LG_INLINE_LAMBDA {
      E sum = a(i, j);
      LG_EACH(A, k, 0, j, sum = minus_product(sum, a(i, k), conj_if(true, a(j, k))));
      return sum;
    };
    const auto square = real(remainder(j)), root = square_root(square), over = 1 / root;
    note_failure(status, square <= 0, j);
    a(j, j) = splat<E>(root);
    // Vectors divide slowly, and no root is so small that its reciprocal overflows.
    if constexpr (lane_count<Real<E>> == 1) LG_EACH(A, i, j + 1, a.rows, a(i, j) = over_real(remainder(i), root));
    else LG_EACH(A, i, j + 1, a.rows, a(i, j) = times_real(remainder(i), over));
  });
  return status;
}

// Overwrites x with the solution of T x = x, where T is one triangle of a, or its conjugate.
template <class A, class X> LG_INLINE void substitute(A&& a, bool lower, bool unit, bool conjugate, X&& x) {
  const Index n = a.rows;
  const auto nth = [&](Index step) LG_INLINE_LAMBDA { return lower ? step : n - 1 - step; };
  LG_EACH(X, step, 0, n, {
    const Index i = nth(step);
    const Divisor<Element<A>> over_diagonal(conj_if(conjugate, a(i, i)));
    LG_EACH(X, j, 0, x.cols, {
      auto sum = x(i, j);
      LG_EACH(X, done, 0, step, sum = minus_product(sum, conj_if(conjugate, a(i, nth(done))), x(nth(done), j)));
      x(i, j) = unit ? sum : over_diagonal(sum);
    });
  });
}

// Applies getrf's row swaps to x, or undoes them.
template <class P, class X> LG_INLINE void permute(P&& pivots, bool undo, X&& x) {
  LG_EACH(X, step, 0, x.rows, {
    const Index k = undo ? x.rows - 1 - step : step;
    swap_rows(x, k, pivots(k, 0) - 1);
  });
}

// x = the inverse of the matrix whose LU factors are given, by solving x U = I, then x L = x.
template <class A, class P, class X> LG_INLINE void getri(A&& lu, P&& pivots, X&& x) {
  using E = Element<X>;
  LG_EACH(X, j, 0, x.rows, {
    const Divisor<E> over_diagonal(lu(j, j));
    LG_EACH(X, i, 0, j + 1, {
      E sum = splat<E>(i == j);
      LG_EACH(X, k, i, j, sum = minus_product(sum, x(i, k), lu(k, j)));
      x(i, j) = over_diagonal(sum);
    });
    LG_EACH(X, i, j + 1, x.rows, x(i, j) = E{});
  });
  substitute(lu.t(), false, true, false, x.t());
  permute(pivots, true, x.t());
}

// Row i of x U = det I, in which each new pivot multiplies what is known instead of dividing what is next.
// `before` is the product of the pivots above, with the sign of the permutation.
template <class A, class X> LG_INLINE void adjugate_row(A&& lu, Index i, Element<X> before, X&& x) {
  using E = Element<X>;
  LG_EACH(X, j, 0, i, x(i, j) = E{});
  x(i, i) = before;
  LG_EACH(X, j, i + 1, x.rows, {
    E sum{};
    LG_EACH(X, k, i, j, sum = minus_product(sum, x(i, k), lu(k, j)), x(i, k) = x(i, k) * lu(j, j));
    x(i, j) = sum;
  });
}

template <class E, class P> LG_INLINE E permutation_sign(P&& pivots) {
  E sign = splat<E>(1);
  LG_EACH(P, k, 0, pivots.rows, sign = select(pivots(k, 0) == splat<Element<P>>(k + 1), sign, E{} - sign));
  return sign;
}

// x = the adjugate of the matrix whose LU factors are given. It never divides, so that matrix may be singular.
template <class A, class P, class X> LG_INLINE void adjugate(A&& lu, P&& pivots, X&& x) {
  auto before = permutation_sign<Element<X>>(pivots);
  LG_EACH(X, i, 0, x.rows, adjugate_row(lu, i, before, x), before = before * lu(i, i));
  substitute(lu.t(), false, true, false, x.t());
  permute(pivots, true, x.t());
}

// Sets each element of c to term(i, j).
template <class C, class F> LG_INLINE void tabulate(C&& c, F term) {
  LG_EACH(C, i, 0, c.rows, LG_EACH(C, j, 0, c.cols, c(i, j) = term(i, j)));
}

// Element (i, j) of a b, with either conjugated.
template <class A, class B> LG_INLINE auto dot(A&& a, bool conj_a, B&& b, bool conj_b, Index i, Index j) {
  Element<A> sum{};
  LG_EACH(A, k, 0, a.cols, sum = plus_product(sum, conj_if(conj_a, a(i, k)), conj_if(conj_b, b(k, j))));
  return sum;
}

// Completes a symmetric or Hermitian matrix from its lower triangle.
template <class C> LG_INLINE void mirror(C&& c, bool conjugate) {
  LG_EACH(C, i, 0, c.rows, {
    LG_EACH(C, j, 0, i, c(j, i) = conj_if(conjugate, c(i, j)));
    if (conjugate) c(i, i) = splat<Element<C>>(real(c(i, i)));
  });
}

// The position, from 1, of the first zero on the diagonal, or 0.
template <class A> LG_INLINE auto first_zero(A&& a) {
  Real<Element<A>> status{};
  LG_EACH(A, k, 0, a.rows, note_failure(status, magnitude(a(k, k)) == 0, k));
  return status;
}

// The determinant of LU factors as a sign and a logarithm, taking few logarithms.
template <class T> class Determinant {
 public:
  LG_ANYWHERE void multiply(T factor, bool swapped) {
    double size;
    if constexpr (is_complex<T>) {
      size = std::hypot(double(factor.re), double(factor.im));
      sign_ = sign_ * Complex128{factor.re / size, factor.im / size};
    } else {
      size = std::abs(factor);
      swapped ^= factor < 0;
    }
    negative_ ^= swapped;
    singular_ |= size == 0;
    if (moderate(size)) product_ *= size;
    else logarithm_ += std::log(size);
    if (!moderate(product_)) logarithm_ += std::log(product_), product_ = 1;
  }

  LG_ANYWHERE T sign() const {
    const double flip = negative_ ? -1 : 1;
    if (singular_) return T{};
    if constexpr (is_complex<T>) return splat<T>(Complex128{flip * sign_.re, flip * sign_.im});
    else return flip;
  }
  LG_ANYWHERE Real<T> logarithm() const { return singular_ ? -HUGE_VAL : logarithm_ + std::log(product_); }
  LG_ANYWHERE T value() const {
    const double size = singular_ ? 0 : logarithm_ == 0 ? product_ : std::exp(logarithm_ + std::log(product_));
    return splat<T>(size) * sign();
  }

  template <class R> LG_INLINE static auto moderate(R x) { return (x > 1e-100) & (x < 1e100); }

 private:
  Complex128 sign_{1, 0};
  double product_ = 1, logarithm_ = 0;
  bool negative_ = false, singular_ = false;
};

}  // namespace lg::unblocked
