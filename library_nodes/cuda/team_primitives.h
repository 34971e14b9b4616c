// The primitives of pure/small.h, on a team's tiles. The decompositions have none.
#pragma once

#include "team_algorithms.h"

namespace lg::team {

using small::transposed_if;

// For work that is too little to share.
LG_DEVICE_INLINE void alone(const auto& team, auto work) {
  team.each(1, [&](unsigned) LG_INLINE_LAMBDA { work(); });
}

LG_DEVICE_INLINE void test_factor(const auto& team, auto& a, auto& status, bool test_diagonal) {
  alone(team, [&]() LG_INLINE_LAMBDA { status(0, 0) = test_diagonal ? unblocked::first_zero(a) : 0; });
}

template <class P> LG_DEVICE_INLINE void test_lu(const auto& team, auto& lu, P& pivots, auto& status, bool diagonal) {
  alone(team, [&]() LG_INLINE_LAMBDA {
    status(0, 0) = Mended<P>{pivots}.has_changes() ? bad_pivots : diagonal ? unblocked::first_zero(lu) : 0;
  });
}

template <class X> LG_DEVICE_INLINE void eye_like(const auto& team, auto&, X& x) {
  team.tabulate(x, [](int i, int j) LG_INLINE_LAMBDA { return splat<Element<X>>(i == j); });
}

LG_DEVICE_INLINE void getrf(const auto& team, auto& a, auto& pivots, auto& status) {
  const auto code = factor_lu(team, a, pivots);
  alone(team, [&]() LG_INLINE_LAMBDA { status(0, 0) = code; });
}

LG_DEVICE_INLINE void getrs(const auto& team, auto& lu, auto& pivots, auto& x, auto& status, auto trans, bool conjugate,
                            bool test_diagonal) {
  test_lu(team, lu, pivots, status, test_diagonal);
  auto&& factors = transposed_if(trans, lu);
  if (!trans) permute(team, pivots, false, x);
  substitute(team, factors, true, !trans, conjugate, x);
  substitute(team, factors, false, trans, conjugate, x);
  if (trans) permute(team, pivots, true, x);
}

// Solves x A = I, as LAPACK does.
LG_DEVICE_INLINE void getri(const auto& team, auto& lu, auto& pivots, auto& x, auto& status) {
  eye_like(team, lu, x);
  auto turned = x.t();
  getrs(team, lu, pivots, turned, status, Flag<true>{}, false, true);
}

template <class A> LG_DEVICE_INLINE void potrf(const auto& team, A& a, auto& status, auto upper, bool clean) {
  auto&& factor = transposed_if(upper, a);
  const auto code = factor_cholesky(team, factor);
  alone(team, [&]() LG_INLINE_LAMBDA { status(0, 0) = code; });
  if (clean) team.tabulate(factor, [&](int i, int j) LG_INLINE_LAMBDA { return i < j ? Element<A>{} : factor(i, j); });
}

LG_DEVICE_INLINE void potrs(const auto& team, auto& a, auto& x, auto& status, auto upper, bool test_diagonal) {
  auto&& factor = transposed_if(upper, a);
  test_factor(team, a, status, test_diagonal);
  substitute(team, factor, true, false, upper, x);
  substitute(team, factor.t(), false, false, !upper, x);
}

LG_DEVICE_INLINE void trsm(const auto& team, auto& a, auto& x, auto& status, bool lower, bool unit, auto trans,
                           bool conjugate, auto right) {
  const auto flipped = small::differ(trans, right);
  test_factor(team, a, status, !unit);
  substitute(team, transposed_if(flipped, a), lower != flipped, unit, conjugate, transposed_if(right, x));
}

LG_DEVICE_INLINE void trtri(const auto& team, auto& a, auto& x, auto& status, bool lower) {
  test_factor(team, a, status, true);
  eye_like(team, a, x);
  substitute(team, a, lower, false, false, x);
}

LG_DEVICE_INLINE void lu_det(const auto& team, auto& lu, auto& pivots, auto& det) {
  alone(team, [&]() LG_INLINE_LAMBDA { small::lu_det(lu, pivots, det); });
}

LG_DEVICE_INLINE void lu_slogdet(const auto& team, auto& lu, auto& pivots, auto& sign, auto& logarithm) {
  alone(team, [&]() LG_INLINE_LAMBDA { small::lu_slogdet(lu, pivots, sign, logarithm); });
}

LG_DEVICE_INLINE void nonzero(const auto& team, auto& diagonal, auto& status) {
  alone(team, [&]() LG_INLINE_LAMBDA { small::nonzero(diagonal, status); });
}

template <class P, class X> LG_DEVICE_INLINE void lu_adjugate(const auto& team, auto& lu, P& pivots, X& x) {
  using E = Element<X>;
  team.each(X::rows, [&](int i) LG_INLINE_LAMBDA {
    E before = splat<E>(1);
    for (int k = 0; k < X::rows; ++k) before = Mended<P>{pivots}(k, 0) == k + 1 ? before : E{} - before;
    for (int k = 0; k < i; ++k) before = before * lu(k, k);
    unblocked::adjugate_row(lu, i, before, x);
  });
  substitute(team, lu.t(), false, true, false, x.t());
  permute(team, pivots, true, x.t());
}

template <class T>
LG_DEVICE_INLINE void matmul(const auto& team, auto& a, auto& b, auto& c, auto trans_a, auto trans_b, bool conj_a,
                             bool conj_b, T alpha, T beta) {
  team.tabulate(
      c, small::product_terms(transposed_if(trans_a, a), transposed_if(trans_b, b), c, conj_a, conj_b, alpha, beta));
}

LG_DEVICE_INLINE void structured_matmul(const auto& team, auto& a, auto& b, auto& c, auto trans_a, auto trans_b,
                                        bool conj_a, bool conj_b, auto alpha, auto beta, auto...) {
  matmul(team, a, b, c, trans_a, trans_b, conj_a, conj_b, alpha, beta);
}

template <class T> LG_DEVICE_INLINE void geam(const auto& team, auto& a, auto& c, auto trans, T alpha, T) {
  auto&& left = transposed_if(trans, a);
  team.tabulate(c,
                [&](int i, int j) LG_INLINE_LAMBDA { return alpha == splat<T>(1) ? left(i, j) : alpha * left(i, j); });
}

template <class T>
LG_DEVICE_INLINE void geam(const auto& team, auto& a, auto& b, auto& c, auto trans, T alpha, T beta) {
  geam(team, a, c, trans, alpha, beta);
  team.tabulate(c, [&](int i, int j) LG_INLINE_LAMBDA { return plus_product(c(i, j), beta, b(i, j)); });
}

// Both triangles come from the same sums, so the result is exactly symmetric or Hermitian.
template <class C> LG_DEVICE_INLINE void syrk(const auto& team, auto& a, C& c, auto trans, bool conjugate) {
  auto&& tall = transposed_if(trans, a);
  team.tabulate(c, [&](int i, int j) LG_INLINE_LAMBDA {
    const auto sum =
        unblocked::dot(tall, conjugate && trans, tall.t(), conjugate && !trans, i < j ? j : i, i < j ? i : j);
    return conjugate && i == j ? splat<Element<C>>(real(sum)) : conj_if(conjugate && i < j, sum);
  });
}

}  // namespace lg::team
