// Hermitian eigenvalues by reduction to a tridiagonal matrix and the implicit QL iteration. As in jacobi.h, a lane that
// has converged is left as it is.
#pragma once

#include "jacobi.h"

namespace lg::unblocked {

// Up to this side, Jacobi's rotations are faster.
constexpr Index largest_for_jacobi = 4;

// Replaces the rows and columns after k by those of Hᴴ A H, for the reflector in column k.
template <class A> LG_INLINE void reflect_both_sides(A&& a, Index k, Element<A> tau) {
  using E = Element<A>;
  const Index n = a.rows;
  if constexpr (is_vectorised<A>) {
    reflect(a, k + 1, k, conj_if(true, tau), a, k + 1), reflect(a.conj(), k + 1, k, tau, a.t(), k + 1);
  } else {
    // Only the lower triangle is kept. Row k gets the w for which the update is A - v wᴴ - w vᴴ.
    const E beta = std::exchange(a(k + 1, k), splat<E>(1));
    for (Index i = k + 1; i < n; ++i) {
      const E v = a(i, k);
      E sum = times_real(v, real(a(i, i)));
      for (Index j = k + 1; j < i; ++j) {
        const E element = a(i, j);
        sum = plus_product(sum, element, a(j, k)), a(k, j) = plus_product(a(k, j), conj_if(true, element), v);
      }
      a(k, i) = sum;
    }
    E along{};
    for (Index i = k + 1; i < n; ++i) along = plus_product(along, conj_if(true, a(k, i) = tau * a(k, i)), a(i, k));
    along = times_real(tau * along, splat<Real<E>>(0.5));
    for (Index i = k + 1; i < n; ++i) {
      const E v = a(i, k), w = a(k, i) = minus_product(a(k, i), along, v);
      for (Index j = k + 1; j <= i; ++j)
        a(i, j) = minus_product(minus_product(a(i, j), v, conj_if(true, a(k, j))), w, conj_if(true, a(j, k)));
    }
    a(k + 1, k) = beta;
  }
}

// Rotates the columns j and j + 1.
template <class X, class R> LG_INLINE void rotate_columns(X&& x, Index j, R cosine, R sine) {
  if constexpr (is_vectorised<X>) {
    x.rotate(j, cosine, sine);
  } else {
    for (Index i = 0; i < x.rows; ++i) {
      const Element<X> first = x(i, j), second = x(i, j + 1);
      x(i, j) = times_real(first, cosine) - times_real(second, sine);
      x(i, j + 1) = times_real(second, cosine) + times_real(first, sine);
    }
  }
}

// Whether the element between two on the diagonal counts as zero, in a matrix of norm about 1. The floor keeps the
// squares in a sweep normal. A graded matrix that has stalled for some sweeps settles for absolute accuracy.
template <class R> LG_INLINE auto is_negligible(R between, R first, R second, int sweeps) {
  constexpr auto eps = Limits<R>::epsilon() / 2;
  const R floor = splat<R>(sweeps > 10 ? eps : sizeof eps == 8 ? 1e-75 : 1e-9);
  return between * between <= eps * eps * magnitude(first * second) + floor * floor;
}

// The iteration on a diagonal d and a subdiagonal e, of norm about 1. It calls rotate(i, cosine, sine) for the
// vectors i and i + 1.
template <class D, class S, class F> class QL {
  using R = Element<D>;

 public:
  LG_INLINE QL(D& d, S e, F rotate) : d_(d), e_(e), rotate_(rotate) {}

  // The status is 1 where it did not converge.
  LG_INLINE R run() const {
    R status{};
    for (Index top = 0; top + 1 < d_.rows; ++top)
      for (int sweeps = 0;; ++sweeps) {
        R last;
        const R end = block_end(top, sweeps, last);
        const auto goes_on = end > splat<R>(top);
        if (sweeps == most_sweeps) status = goes_on ? splat<R>(1) : status;
        if (sweeps == most_sweeps || !any(goes_on)) break;
        sweep(top, end, last);
      }
    return status;
  }

 private:
  // The last row of the block that starts at `top`, and its diagonal element.
  LG_INLINE R block_end(Index top, int sweeps, R& last) const {
    R end = splat<R>(d_.rows - 1);
    last = d_(d_.rows - 1, 0);
    for (Index i = d_.rows - 2; i >= top; --i) {
      const auto splits = is_negligible(e_(i), d_(i, 0), d_(i + 1, 0), sweeps);
      end = splits ? splat<R>(i) : end, last = splits ? d_(i, 0) : last;
    }
    return end;
  }

  // Chases Wilkinson's shift from the end of the block to its top.
  LG_INLINE void sweep(Index top, R end, R last) const {
    const R one = splat<R>(1), slope = (d_(top + 1, 0) - d_(top, 0)) / (2 * e_(top));
    const R root = square_root(plus_product(one, slope, slope));
    R head = last - d_(top, 0) + e_(top) / (slope < 0 ? slope - root : slope + root), sine = one, cosine = one, shift{};
    for (Index i = d_.rows - 2; i >= top; --i) {
      const auto inside = splat<R>(i) < end;
      if (lane_count<R> == 1 && !any(inside)) continue;
      const R bulge = sine * e_(i), rest = cosine * e_(i);
      const R length = square_root(plus_product(bulge * bulge, head, head)), over = 1 / length;
      if (i + 2 < d_.rows) e_(i + 1) = splat<R>(i + 1) < end ? length : inside ? R{} : e_(i + 1);
      sine = inside ? bulge * over : one, cosine = inside ? head * over : one;
      const R below = d_(i + 1, 0) - shift, sum = plus_product(2 * rest * cosine, d_(i, 0) - below, sine);
      shift = inside ? sine * sum : R{};
      d_(i + 1, 0) = below + shift;
      head = inside ? plus_product(-rest, cosine, sum) : head;
      rotate_(i, cosine, inside ? sine : R{});
    }
    d_(top, 0) -= shift, e_(top) = splat<R>(top) < end ? head : e_(top);
  }

  D& d_;
  S e_;
  F rotate_;
};

// As jacobi_eigh, where v starts as the identity.
template <class A, class W, class V> LG_INLINE auto tridiagonal_eigh(A&& a, W&& values, V&& v, bool vectors) {
  using R = Real<Element<A>>;
  for (Index k = 0; k < a.rows; ++k) {
    values(k, 0) = real(a(k, k));
    if (k + 1 == a.rows) break;
    const Element<A> tau = make_reflector(a, k + 1, k);
    reflect_both_sides(a, k, tau);
    if (vectors) v(k + 1, k + 1) = tau;
  }
  if (vectors) accumulate(a, 1, a.rows - 1, v);
  const auto subdiagonal = [&](Index i) LG_INLINE_LAMBDA -> R& { return *reinterpret_cast<R*>(&a(i + 1, i)); };
  const auto rotate = [&](Index i, R cosine, R sine) LG_INLINE_LAMBDA {
    if (vectors) rotate_columns(v, i, cosine, sine);
  };
  return QL(values, subdiagonal, rotate).run();
}

// The eigenvalues and vectors of the Hermitian matrix whose lower triangle is in `a`, which is overwritten.
template <class A, class W, class V> LG_INLINE auto eigh(A&& a, W&& values, V&& v, bool vectors) {
  using E = Element<A>;
  mirror(a, true);
  const Real<E> scale = normalise(a);
  if (vectors) identity(v);
  const Real<E> status =
      a.rows <= largest_for_jacobi ? jacobi_eigh(a, values, v, vectors) : tridiagonal_eigh(a, values, v, vectors);
  sort(values, false, [&](auto mask, Index i, Index j) LG_INLINE_LAMBDA {
    if (vectors) swap_columns(v, mask, i, j);
  });
  LG_EACH(A, i, 0, a.rows, values(i, 0) *= scale);
  if (vectors) spoil(v, (status != 0) | (scale != scale));
  return status;
}

}  // namespace lg::unblocked
