// QR by reflections, with LAPACK's signs. Like unblocked.h, it runs on numbers or on vectors of lanes.
#pragma once

#include <bit>
#include <utility>

#include "unblocked.h"

namespace lg::unblocked {

template <class R> using Limits = std::numeric_limits<decltype(lane(R{}, 0))>;

template <class E> LG_INLINE Real<E> squared_modulus(E x) { return real(x * conj_if(true, x)); }

// The larger, or NaN if `size` is.
template <class R> LG_INLINE R larger(R most, R size) { return (size > most) | (size != size) ? size : most; }

// A normal power of two near `size`, which scales without rounding. It is infinite for infinity and NaN.
template <class R> LG_INLINE R power_of_two(R size) {
  using Word = std::conditional_t<sizeof(lane(size, 0)) == 8, std::int64_t, std::int32_t>;
  using Bits = Pack<Word, lane_count<R>>;
  const R least = splat<R>(Limits<R>::min()), exponent = splat<R>(Limits<R>::infinity());
  return std::bit_cast<R>(std::bit_cast<Bits>(size < least ? least : size) & std::bit_cast<Bits>(exponent));
}

// A matrix that has its own reflections and rotations, as that of medium_decomposer.h does.
template <class X> constexpr bool is_vectorised = requires { &std::remove_cvref_t<X>::rotate; };

template <class X> LG_INLINE void identity(X&& x) {
  tabulate(x, [](Index i, Index j) LG_INLINE_LAMBDA { return splat<Element<X>>(i == j); });
}

// Applies I - tau v vᴴ to the columns of x from `first` on, where v is column k of `a` below row `top`, under a 1.
template <class A, class X> LG_INLINE void reflect(A&& a, Index top, Index k, Element<A> tau, X&& x, Index first) {
  if constexpr (is_vectorised<X>) {
    x.reflect(a.block(top + 1, k, a.rows - top - 1, 1), tau, first);
  } else {
    LG_EACH(X, j, first, x.cols, {
      Element<A> sum = x(top, j);
      LG_EACH(A, i, top + 1, a.rows, sum = plus_product(sum, conj_if(true, a(i, k)), x(i, j)));
      sum = tau * sum;
      x(top, j) = x(top, j) - sum;
      LG_EACH(A, i, top + 1, a.rows, x(i, j) = minus_product(x(i, j), a(i, k), sum));
    });
  }
}

// Combines `total` with term(x) for each x of column k from row `first` on.
template <class A, class R, class Op, class F>
LG_INLINE R fold_column(A&& a, Index first, Index k, R total, Op op, F term) {
  if constexpr (is_vectorised<A>)
    if (a.down == 1 && a.rows - first > 64) return op(total, a.fold(first, k, op, term));
  LG_EACH(A, i, first, a.rows, total = op(total, term(a(i, k))));
  return total;
}

// Gives the tau of the reflection that leaves column k with a real number in row `top` and zeros below. v replaces
// those.
template <class A> LG_INLINE auto make_reflector(A&& a, Index top, Index k) {
  using E = Element<A>;
  using R = Real<E>;
  const E head = a(top, k);
  const R below = fold_column(
      a, top + 1, k, magnitude(head - splat<E>(real(head))), [](R x, R y) LG_INLINE_LAMBDA { return larger(x, y); },
      [](E x) LG_INLINE_LAMBDA { return magnitude(x); });
  const R scale = power_of_two(larger(below, magnitude(real(head)))), shrink = 1 / scale;
  const R sum = fold_column(
      a, top, k, R{}, [](R x, R y) LG_INLINE_LAMBDA { return x + y; },
      [=](E x) LG_INLINE_LAMBDA { return squared_modulus(times_real(x, shrink)); });
  const auto is_done = below == 0;
  const E alpha = times_real(head, shrink);
  const R beta = real(alpha) < 0 ? square_root(sum) : -square_root(sum);
  const Divisor<E> over_head(select(is_done, splat<E>(1), alpha - splat<E>(beta)));
  LG_EACH(A, i, top + 1, a.rows, a(i, k) = over_head(times_real(a(i, k), shrink)));
  a(top, k) = select(is_done, head, splat<E>(beta * scale));
  return select(is_done, E{}, over_real(splat<E>(beta) - alpha, beta));
}

// Leaves R above the reflectors, and calls keep(k, tau) for each of those.
template <class A, class F> LG_INLINE void geqrf(A&& a, F keep) {
  LG_EACH(A, k, 0, std::min<Index>(a.rows, a.cols), {
    const Element<A> tau = make_reflector(a, k, k);
    reflect(a, k, k, conj_if(true, tau), a, k + 1);
    keep(k, tau);
  });
}

// Makes q the product of `count` reflectors that start `offset` below the diagonal of `a`. It starts as the identity,
// with each tau in the place of a 1.
template <class A, class Q> LG_INLINE void accumulate(A&& a, Index offset, Index count, Q&& q) {
  LG_EACH(A, step, 0, count, {
    const Index k = count - 1 - step, top = k + offset;
    reflect(a, top, k, std::exchange(q(top, top), splat<Element<A>>(1)), q, top);
  });
}

// Factorises `a` in place, and makes q the first columns of Q.
template <class A, class Q> LG_INLINE void qr(A&& a, Q&& q) {
  identity(q);
  geqrf(a, [&](Index k, Element<A> tau) LG_INLINE_LAMBDA { q(k, k) = tau; });
  accumulate(a, 0, std::min<Index>(a.rows, a.cols), q);
}

}  // namespace lg::unblocked
