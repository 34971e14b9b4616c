// Eigenvalues and singular values by Jacobi's rotations. A lane that has converged is left as it is,
// so a matrix gets the same result whatever its neighbours are.
#pragma once

#include "householder.h"

namespace lg::unblocked {

constexpr int most_sweeps = 60;

// The rotation that makes the Hermitian matrix (p, g; conj(g), q) diagonal, if g is not negligible.
template <class E> struct Rotation {
  using R = Real<E>;

  LG_INLINE Rotation(R p, R q, E g, R tolerance) {
    // The floor keeps squares normal, and ends the chase where an eigenvalue is zero.
    constexpr auto eps = Limits<R>::epsilon(), cube = eps * eps * eps;
    constexpr auto floor = std::max(Limits<R>::min() / eps, cube * cube);
    const R square = squared_modulus(g), half = (q - p) / 2, root = square_root(plus_product(square, half, half));
    turns = square > tolerance * magnitude(p * q) + floor;
    const R slope = turns ? 1 / (half < 0 ? half - root : half + root) : R{};
    shift = slope * square;
    cosine = 1 / square_root(plus_product(splat<R>(1), slope, shift));
    sine = times_real(g, cosine * slope);
  }

  LG_INLINE void operator()(E& x, E& y, bool conjugate = false) const {
    const E old = x;
    x = minus_product(times_real(x, cosine), conj_if(!conjugate, sine), y);
    y = plus_product(times_real(y, cosine), conj_if(conjugate, sine), old);
  }

  decltype(R{} < R{}) turns;
  R shift, cosine;
  E sine;
};

// Calls rotate(p, q) for each pair until none turns. The status is 1 where one still does.
template <class A, class F> LG_INLINE auto sweep_pairs(Index n, F rotate) {
  using R = Real<Element<A>>;
  R status = splat<R>(1);
  for (int sweep = 0; sweep < most_sweeps && any(status != 0); ++sweep) {
    status = R{};
    LG_EACH(A, p, 0, n, LG_EACH(A, q, p + 1, n, status = rotate(p, q) ? splat<R>(1) : status));
  }
  return status;
}

// Scales the matrix to about 1, and gives what undoes that. One that is not finite becomes zero, and that NaN.
template <class A> LG_INLINE auto normalise(A&& a) {
  using R = Real<Element<A>>;
  R most{};
  LG_EACH(A, i, 0, a.rows,
          LG_EACH(A, j, 0, a.cols, most = larger(most, magnitude(times_real(a(i, j), splat<R>(0.5))))));
  const R scale = power_of_two(most), shrink = 1 / scale;
  tabulate(a, [&](Index i, Index j)
                  LG_INLINE_LAMBDA { return select(shrink == 0, Element<A>{}, times_real(a(i, j), shrink)); });
  return shrink == 0 ? not_a_number<R>() : scale;
}

// Sorts the values, and calls swap(mask, i, j) for the vectors that go with them.
template <class W, class F> LG_INLINE void sort(W&& values, bool descending, F swap) {
  const auto precedes = [&](Index j, Index i) LG_INLINE_LAMBDA {
    return descending ? values(j, 0) > values(i, 0) : values(j, 0) < values(i, 0);
  };
  const auto order = [&](Index i, Index j) LG_INLINE_LAMBDA {
    const auto mask = precedes(j, i);
    swap_where(mask, values(i, 0), values(j, 0)), swap(mask, i, j);
  };
  if constexpr (lane_count<Element<W>> == 1 && !unrolled<W>) {
    for (Index i = 0; i < values.rows; ++i) {
      Index first = i;
      for (Index j = i + 1; j < values.rows; ++j) first = precedes(j, first) ? j : first;
      if (first != i) order(i, first);
    }
  } else {
    LG_EACH(W, i, 0, values.rows, LG_EACH(W, j, i + 1, values.rows, order(i, j)));
  }
}

template <class X, class Mask> LG_INLINE void swap_columns(X&& x, Mask mask, Index i, Index j) {
  LG_EACH(X, k, 0, x.rows, swap_where(mask, x(k, i), x(k, j)));
}

template <class X, class Mask> LG_INLINE void spoil(X&& x, Mask mask) {
  if (any(mask))
    tabulate(x, [&](Index i, Index j) LG_INLINE_LAMBDA { return select(mask, not_a_number<Element<X>>(), x(i, j)); });
}

// The eigenvalues, in any order, of a Hermitian matrix of norm about 1. Its eigenvectors multiply v.
template <class A, class W, class V> LG_INLINE auto jacobi_eigh(A&& a, W&& values, V&& v, bool vectors) {
  using E = Element<A>;
  using R = Real<E>;
  const R tolerance = splat<R>(Limits<R>::epsilon() * Limits<R>::epsilon() / 4);
  LG_EACH(A, i, 0, a.rows, values(i, 0) = real(a(i, i)));
  return sweep_pairs<A>(a.rows, [&](Index p, Index q) LG_INLINE_LAMBDA {
    const Rotation<E> rotate(values(p, 0), values(q, 0), a(p, q), tolerance);
    values(p, 0) -= rotate.shift, values(q, 0) += rotate.shift;
    a(p, q) = a(q, p) = E{};
    LG_EACH(A, k, 0, a.rows, {
      if (vectors) rotate(v(k, p), v(k, q));
      if (k == p || k == q) continue;
      rotate(a(k, p), a(k, q));
      a(p, k) = conj_if(true, a(k, p)), a(q, k) = conj_if(true, a(k, q));
    });
    return rotate.turns;
  });
}

// Rotates the columns of a tall matrix of norm about 1 until they are orthogonal, and those of w with them. QR then
// gives a U that is orthogonal and complete even where columns vanish.
template <class A, class S, class U, class W> LG_INLINE auto jacobi_svd(A&& a, S&& values, U&& u, W&& w, bool vectors) {
  using E = Element<A>;
  using R = Real<E>;
  const R tolerance = splat<R>(4 * a.rows * Limits<R>::epsilon() * Limits<R>::epsilon());
  const auto product = [&](Index p, Index q) LG_INLINE_LAMBDA { return dot(a.t(), true, a, false, p, q); };
  const R status = sweep_pairs<A>(a.cols, [&](Index p, Index q) LG_INLINE_LAMBDA {
    const Rotation<E> rotate(real(product(p, p)), real(product(q, q)), product(p, q), tolerance);
    LG_EACH(A, k, 0, a.rows, rotate(a(k, p), a(k, q)));
    if (vectors) LG_EACH(A, k, 0, a.cols, rotate(w(k, p), w(k, q), true));
    return rotate.turns;
  });
  LG_EACH(A, j, 0, a.cols, values(j, 0) = square_root(real(product(j, j))));
  sort(values, true, [&](auto mask, Index i, Index j) LG_INLINE_LAMBDA {
    if (vectors) swap_columns(a, mask, i, j), swap_columns(w, mask, i, j);
  });
  if (!vectors) return status;
  qr(a, u);
  LG_EACH(A, j, 0, a.cols, LG_EACH(A, i, 0, a.rows, u(i, j) = select(real(a(j, j)) < 0, E{} - u(i, j), u(i, j))));
  return status;
}

}  // namespace lg::unblocked
