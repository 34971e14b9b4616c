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

// Applies I - tau v vᴴ to column j of x, where v is column k of `a` below row `top`, under a 1.
template <class A, class X> LG_INLINE void reflect(A&& a, Index top, Index k, Element<A> tau, X&& x, Index j) {
  Element<A> sum = x(top, j);
  LG_EACH(A, i, top + 1, a.rows, sum = plus_product(sum, conj_if(true, a(i, k)), x(i, j)));
  sum = tau * sum;
  x(top, j) = x(top, j) - sum;
  LG_EACH(A, i, top + 1, a.rows, x(i, j) = minus_product(x(i, j), a(i, k), sum));
}

// Gives the tau of the reflection that leaves column k with a real number in row `top` and zeros below. v replaces
// those.
template <class A> LG_INLINE auto make_reflector(A&& a, Index top, Index k) {
  using E = Element<A>;
  using R = Real<E>;
  const E head = a(top, k);
  R below = magnitude(head - splat<E>(real(head))), sum{};
  LG_EACH(A, i, top + 1, a.rows, below = larger(below, magnitude(a(i, k))));
  const R scale = power_of_two(larger(below, magnitude(real(head)))), shrink = 1 / scale;
  LG_EACH(A, i, top, a.rows, sum += squared_modulus(times_real(a(i, k), shrink)));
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
    LG_EACH(A, j, k + 1, a.cols, reflect(a, k, k, conj_if(true, tau), a, j));
    keep(k, tau);
  });
}

// Factorises `a` in place, and makes q the first columns of Q. Its diagonal holds each tau meanwhile.
template <class A, class Q> LG_INLINE void qr(A&& a, Q&& q) {
  using E = Element<A>;
  const Index steps = std::min<Index>(a.rows, a.cols);
  tabulate(q, [](Index i, Index j) LG_INLINE_LAMBDA { return splat<E>(i == j); });
  geqrf(a, [&](Index k, E tau) LG_INLINE_LAMBDA { q(k, k) = tau; });
  LG_EACH(A, step, 0, steps, {
    const Index k = steps - 1 - step;
    const E tau = std::exchange(q(k, k), splat<E>(1));
    LG_EACH(Q, j, k, q.cols, reflect(a, k, k, tau, q, j));
  });
}

}  // namespace lg::unblocked
