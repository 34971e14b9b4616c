// The matrix exponential by scaling and squaring, with the degrees and thresholds of Higham (2005).
// Like unblocked.h, it runs on numbers or on vectors of lanes, and no lane's result depends on another's.
#pragma once

#include <array>

#include "../cpu/workspace.h"
#include "householder.h"

namespace lg::exponential {

using unblocked::larger, unblocked::Limits, unblocked::tabulate, unblocked::times_real;

// The coefficients of the numerator of the diagonal Padé approximant.
constexpr std::array<double, 14> pade(int degree) {
  std::array<double, 14> b{1};
  for (int j = 0; j < degree; ++j) b[j + 1] = b[j] * (degree - j) / ((2 * degree - j) * (j + 1));
  return b;
}

// row = row |a| / scale, by way of `spare`. Gives the largest element.
template <class E> Real<E> times_absolute(Matrix<E> a, Real<E> scale, E* row, E* spare) {
  Real<E> most{};
  for (Index j = 0; j < a.cols; ++j) {
    Real<E> sum{};
    for (Index i = 0; i < a.rows; ++i) sum = plus_product(sum, real(row[i]), magnitude(a(i, j)));
    spare[j] = splat<E>(sum / scale), most = larger(most, sum / scale);
  }
  std::copy_n(spare, a.cols, row);
  return most;
}

// The power of 2 that brings ‖|a|ᵏ‖^(1/k) within `limit` for k = 4 and 6. That bounds the approximant's error as the
// norm does (Al-Mohy and Higham, 2009), but is far less for a badly scaled matrix, which needless squarings would
// spoil.
template <class E> Real<E> scale_for(Matrix<E> a, Real<E> norm, double limit, E* row, E* spare) {
  using R = Real<E>;
  R scale = splat<R>(1), powers[7], size = (norm > splat<R>(limit)) & (norm - norm == 0) ? norm / splat<R>(limit) : R{};
  if (!any(size > 0)) return scale;
  std::fill_n(row, a.cols, splat<E>(1));
  for (int k = 1; k <= 6; ++k) powers[k] = times_absolute(a, norm, row, spare) + Limits<R>::min();
  while (true) {
    const auto is_large =
        (powers[4] * size * size * size * size > 1) | (powers[6] * size * size * size * size * size * size > 1);
    if (!any(is_large)) return scale;
    scale = is_large ? scale / 2 : scale, size = is_large ? size / 2 : size;
  }
}

template <class E> auto has_zeros_below(Matrix<E> a) {
  Real<E> sum{};
  for (Index i = 1; i < a.rows; ++i)
    for (Index j = 0; j < i; ++j) sum += magnitude(a(i, j));
  return sum == 0;
}

// For a triangular a, gives x = exp(times a) its exact diagonal and zeros, which stiff problems need.
template <class E, class Mask> void make_exact(Matrix<E> a, Real<E> times, Mask is_upper, Mask is_lower, Matrix<E> x) {
  tabulate(x, [&](Index i, Index j) { return i == j ? x(i, j) : select(i > j ? is_upper : is_lower, E{}, x(i, j)); });
  for (int l = 0; l < lane_count<Real<E>>; ++l)
    for (Index k = 0; k < a.rows && lane(is_upper | is_lower, l); ++k) {
      const auto z = lane(times_real(a(k, k), times), l);
      if constexpr (is_complex<E>)
        set_lane(x(k, k), l, splat<decltype(lane(E{}, 0))>(std::exp(std::complex(z.re, z.im))));
      else set_lane(x(k, k), l, std::exp(z));
    }
}

// Overwrites `a`, which is dense and not empty. multiply(a, b, c) sets c = a b, and solve(a, x) sets x = a⁻¹ x and uses
// up a. Their operands have the layout of `a`.
template <class E, class Multiply, class Solve> void expm(Matrix<E> a, Multiply multiply, Solve solve) {
  using R = Real<E>;
  constexpr bool is_single = Limits<R>::digits < 53;
  const Index n = a.rows, count = n * n;
  const Workspace<E> space(6 * count);
  const auto spare = [&](Index i) { return Matrix<E>{space.data() + i * count, n, n, a.down, a.across}; };
  Matrix<E> a2 = spare(0), a4 = spare(1), a6 = spare(2), x = spare(3), y = spare(4), inner = spare(5);
  std::fill_n(x.data, n, splat<E>(1));
  const R norm = times_absolute(a, splat<R>(1), x.data, y.data);
  R scale = scale_for(a, norm, is_single ? 3.9 : 4.25, x.data, y.data);
  for (Index k = 0; k < count; ++k) a.data[k] = times_real(a.data[k], scale);
  multiply(a, a, a2), multiply(a2, a2, a4), multiply(a4, a2, a6);

  // The even or the odd terms of degree 7 or 13, as a polynomial in a².
  const auto is_high = norm > splat<R>(is_single ? INFINITY : 0.95);
  const auto half = [&](int first, Matrix<E> to) {
    constexpr auto low = pade(7), high = pade(13);
    R b[7];
    for (int j = 0; j < 7; ++j) b[j] = is_high ? splat<R>(high[first + 2 * j]) : splat<R>(low[first + 2 * j]);
    const auto sum = [&](Index k, const R* c) LG_INLINE_LAMBDA {
      return times_real(a6.data[k], c[2]) + times_real(a4.data[k], c[1]) + times_real(a2.data[k], c[0]);
    };
    if (any(is_high)) {
      for (Index k = 0; k < count; ++k) inner.data[k] = sum(k, b + 4);
      multiply(a6, inner, to);
    } else {
      std::fill_n(to.data, count, E{});
    }
    for (Index k = 0; k < count; ++k) to.data[k] = to.data[k] + sum(k, b + 1);
    for (Index k = 0; k < n; ++k) to(k, k) = to(k, k) + splat<E>(b[0]);
  };
  const Matrix<E> even = x, odd = a2;
  half(0, even), half(1, y), multiply(a, y, odd);
  for (Index k = 0; k < count; ++k) y.data[k] = even.data[k] - odd.data[k], x.data[k] = odd.data[k] + odd.data[k];
  solve(y, x);
  for (Index k = 0; k < n; ++k) x(k, k) = x(k, k) + splat<E>(1);

  const auto is_upper = has_zeros_below(a), is_lower = has_zeros_below(a.t());
  for (R times = splat<R>(1);; std::swap(x, y)) {
    if (any(is_upper | is_lower)) make_exact(a, times, is_upper, is_lower, x);
    const auto is_left = scale < 1;
    if (!any(is_left)) break;
    multiply(x, x, y);
    for (Index k = 0; k < count && lane_count<R> > 1; ++k) y.data[k] = select(is_left, y.data[k], x.data[k]);
    scale = is_left ? scale * 2 : scale, times = is_left ? times * 2 : times;
  }
  std::copy_n(x.data, count, a.data);
}

}  // namespace lg::exponential
