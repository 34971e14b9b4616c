// NumPy's functions on one element. Operands arrive in the dtypes that NumPy computes in.
#pragma once

#include <cmath>
#include <complex>
#include <utility>

#include "../common/status.h"

namespace lg::fn {

template <class T> constexpr bool complex = false;
template <class R> constexpr bool complex<standard::complex<R>> = true;
template <class T> constexpr bool whole = std::is_integral_v<T>;
template <class T> constexpr bool truth = std::is_same_v<T, bool>;

#define LG_FUNCTION(name, result, ...) \
  LG_INLINE auto name(__VA_ARGS__) { return result; }
#define LG_UNARY(name, result) LG_FUNCTION(name, result, auto x)
#define LG_BINARY(name, result) LG_FUNCTION(name, result, auto a, auto b)

#ifdef LINGRAPH_DEVICE
#define LG_LIBM(name, symbol, vector)                     \
  LG_INLINE double name(double x) { return ::symbol(x); } \
  LG_INLINE float name(float x) { return ::symbol##f(x); }
#else
#define LG_LIBM(name, symbol, vector)                                              \
  double name(double) noexcept LG_C_SYMBOL(#symbol) __attribute__((const)) vector; \
  float name(float) noexcept LG_C_SYMBOL(#symbol "f") __attribute__((const)) vector;
#endif
#define LG_ANALYTIC(name, symbol, vector) \
  LG_LIBM(name, symbol, vector)           \
  template <class R> LG_ANYWHERE standard::complex<R> name(standard::complex<R> z) { return standard::symbol(z); }

LG_ANALYTIC(exp, exp, LG_VECTOR_2_22)
LG_ANALYTIC(log, log, LG_VECTOR_2_22)
LG_ANALYTIC(sin, sin, LG_VECTOR_2_22)
LG_ANALYTIC(cos, cos, LG_VECTOR_2_22)
LG_ANALYTIC(tan, tan, LG_VECTOR_2_35)
LG_ANALYTIC(log10, log10, LG_VECTOR_2_35)
LG_ANALYTIC(sinh, sinh, LG_VECTOR_2_35)
LG_ANALYTIC(cosh, cosh, LG_VECTOR_2_35)
LG_ANALYTIC(tanh, tanh, LG_VECTOR_2_35)
LG_ANALYTIC(arcsin, asin, LG_VECTOR_2_35)
LG_ANALYTIC(arccos, acos, LG_VECTOR_2_35)
LG_ANALYTIC(arctan, atan, LG_VECTOR_2_35)
LG_ANALYTIC(arcsinh, asinh, LG_VECTOR_2_35)
LG_ANALYTIC(arccosh, acosh, LG_VECTOR_2_35)
LG_ANALYTIC(arctanh, atanh, LG_VECTOR_2_35)
LG_LIBM(exp2, exp2, LG_VECTOR_2_35)
LG_LIBM(log2, log2, LG_VECTOR_2_35)
LG_LIBM(expm1, expm1, LG_VECTOR_2_35)
LG_LIBM(log1p, log1p, LG_VECTOR_2_35)
LG_LIBM(erf, erf, LG_VECTOR_2_35)
LG_LIBM(erfc, erfc, LG_VECTOR_2_35)
LG_LIBM(gamma, tgamma, )
LG_LIBM(gammaln, lgamma, )
LG_LIBM(cbrt, cbrt, LG_VECTOR_2_35)

template <class R> LG_ANYWHERE standard::complex<R> exp2(standard::complex<R> z) { return standard::exp(z * R(M_LN2)); }
template <class R> LG_ANYWHERE standard::complex<R> log2(standard::complex<R> z) {
  return standard::log(z) * R(M_LOG2E);
}
template <class R> LG_ANYWHERE standard::complex<R> log1p(standard::complex<R> z) { return standard::log(z + R(1)); }
template <class R> LG_ANYWHERE standard::complex<R> expm1(standard::complex<R> z) {
  const R half = std::sin(z.imag() / 2);
  return {std::expm1(z.real()) * std::cos(z.imag()) - 2 * half * half, std::exp(z.real()) * std::sin(z.imag())};
}

template <class T> LG_INLINE auto real(T x) {
  if constexpr (complex<T>) return x.real();
  else return x;
}

template <class T> LG_INLINE auto imag(T x) {
  if constexpr (complex<T>) return x.imag();
  else return T{};
}

template <class T> LG_INLINE T sqrt(T x) {
  if constexpr (complex<T>) return standard::sqrt(x);
  else return std::sqrt(x);
}

LG_UNARY(positive, x)
LG_UNARY(negative, -wrapping(x))
LG_UNARY(length, sqrt(x))
LG_UNARY(stop_gradient, x)
LG_UNARY(fabs, std::abs(x))
LG_UNARY(signbit, std::signbit(x))
LG_UNARY(isnan, x != x)
LG_UNARY(isinf, bool(std::isinf(real(x) * 1.0f) | std::isinf(imag(x) * 1.0f)))
LG_UNARY(isfinite, bool(std::isfinite(real(x) * 1.0f) & std::isfinite(imag(x) * 1.0f)))
LG_UNARY(logical_not, x == decltype(x){})
LG_UNARY(invert, truth<decltype(x)> ? !x : ~+x)
LG_UNARY(floor, whole<decltype(x)> ? x : decltype(x)(std::floor(x)))
LG_UNARY(ceil, whole<decltype(x)> ? x : decltype(x)(std::ceil(x)))
LG_UNARY(trunc, whole<decltype(x)> ? x : decltype(x)(std::trunc(x)))

LG_BINARY(add, wrapping(a) + wrapping(b))
LG_BINARY(subtract, wrapping(a) - wrapping(b))
LG_BINARY(hypot, std::hypot(a, b))
LG_BINARY(arctan2, std::atan2(a, b))
LG_BINARY(nextafter, std::nextafter(a, b))
LG_BINARY(copysign, std::copysign(a, b))
LG_BINARY(bitwise_and, a& b)
LG_BINARY(bitwise_or, a | b)
LG_BINARY(bitwise_xor, a ^ b)
LG_BINARY(logical_and, bool(!logical_not(a) & !logical_not(b)))
LG_BINARY(logical_or, bool(!logical_not(a) | !logical_not(b)))
LG_BINARY(logical_xor, logical_not(a) != logical_not(b))
LG_BINARY(left_shift, std::uint64_t(b) < 8 * sizeof a ? decltype(a)(wrapping(a) << b) : 0)
LG_BINARY(right_shift, std::uint64_t(b) < 8 * sizeof a ? decltype(a)(a >> b) : decltype(a)(a < 0 ? -1 : 0))
LG_FUNCTION(where, condition ? a : b, bool condition, auto a, auto b)

// In vectors, g++ 12 drops a conversion to float that is converted back. It can't see through this product.
LG_INLINE float narrowed(double x) { return std::fabs(float(x)) * std::copysign(1.0f, float(x)); }

template <class To, class From> LG_INLINE To cast(From x) {
  if constexpr (truth<To>) return x != From{};
  else if constexpr (truth<From>) return x ? To(1) : To(0);  // which vectorises, unlike a conversion
  else if constexpr (complex<From> && !complex<To>) return cast<To>(x.real());
  else if constexpr (std::is_same_v<decltype(real(To{})), float> && std::is_same_v<decltype(real(x)), double>) {
    if constexpr (complex<To>) return To(narrowed(real(x)), narrowed(imag(x)));
    else return narrowed(x);
  } else if constexpr (on_device && whole<To> && sizeof(To) < 8) return To(Index(x));  // wraps, where a GPU saturates
  else return To(x);
}

// As in NumPy, a complex product skips the call that std::complex makes to recover infinities.
template <class T> LG_INLINE T multiply(T a, T b) {
  if constexpr (complex<T>)
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  else return wrapping(a) * wrapping(b);
}
LG_UNARY(square, multiply(x, x))

// Thrust's division gives NaN for a divisor that is infinite, zero or extreme.
template <class T> LG_INLINE T divide(T a, T b) {
  if constexpr (on_device && complex<T>) {
    using Z = Complex<decltype(real(a))>;
    if (b == T{}) return {a.real() / std::abs(b.real()), a.imag() / std::abs(b.real())};
    const Z quotient = Divisor<Z>({b.real(), b.imag()})(Z{a.real(), a.imag()});
    return {quotient.re, quotient.im};
  } else {
    return a / b;
  }
}

template <class T> LG_INLINE T reciprocal(T x) {
  if constexpr (whole<T>) return x ? 1 / x : 0;
  else return divide(T(1), x);
}

template <class T> LG_INLINE T conjugate(T x) {
  if constexpr (complex<T>) return standard::conj(x);
  else return x;
}

template <class T> LG_INLINE auto absolute(T x) {
  if constexpr (whole<T>) return x < 0 ? T(negative(x)) : x;
  else if constexpr (complex<T>) return standard::abs(x);
  else return std::abs(x);
}

template <class T> LG_INLINE T sign(T x) {
  if constexpr (complex<T>) return x == T{} ? x : x / standard::abs(x);
  else return x > 0 ? T(1) : x < 0 ? T(-1) : x == 0 ? T(0) : x;
}

template <class T> LG_INLINE T rint(T x) {
  if constexpr (complex<T>) return {std::rint(x.real()), std::rint(x.imag())};
  else return std::rint(x);
}

// int64 and uint64 are compared as they are, and complex numbers by their real parts first.
template <class A, class B> LG_INLINE bool equal(A a, B b) {
  if constexpr (std::is_same_v<A, B>) return a == b;
  else return std::cmp_equal(a, b);
}
template <class A, class B> LG_INLINE bool less(A a, B b) {
  if constexpr (complex<A>)
    return !isnan(a) && !isnan(b) && (a.real() < b.real() || (a.real() == b.real() && a.imag() < b.imag()));
  else if constexpr (std::is_same_v<A, B>) return a < b;
  else return std::cmp_less(a, b);
}
LG_BINARY(not_equal, !equal(a, b))
LG_BINARY(less_equal, bool(less(a, b) | equal(a, b)))
LG_BINARY(greater, less(b, a))
LG_BINARY(greater_equal, less_equal(b, a))
// The extremes take two selections, because g++ turns one on a joint condition into branches, which stop vectors.
LG_BINARY(maximum, where(isnan(a), a, where(less(b, a), a, b)))
LG_BINARY(minimum, where(isnan(a), a, where(less(a, b), a, b)))
LG_BINARY(fmax, where(isnan(b), a, where(less(b, a), a, b)))
LG_BINARY(fmin, where(isnan(b), a, where(less(a, b), a, b)))

template <class T> LG_INLINE T logaddexp(T a, T b) {
  return a == b ? a + T(M_LN2) : maximum(a, b) + log1p(exp(-std::abs(a - b)));
}

// The first two derivatives of log Γ: reflected to x > 0, stepped up to x ≥ 12, and then from Stirling's series.
template <class T> LG_ANYWHERE T digamma(T given) {
  double x = given, sum = 0;
  if (x == 0) return -1 / given;
  if (x < 0 && x == std::floor(x)) return T(NAN);
  if (x < 0) sum = -M_PI / std::tan(M_PI * (x - std::rint(x))), x = 1 - x;
  for (; x < 12; x += 1) sum -= 1 / x;
  const double r = 1 / (x * x);
  const double tail =
      1. / 12 - r * (1. / 120 - r * (1. / 252 - r * (1. / 240 - r * (1. / 132 - r * (691. / 32760 - r / 12)))));
  return T(sum + log(x) - 0.5 / x - r * tail);
}

template <class T> LG_ANYWHERE T trigamma(T given) {
  double x = given < 0 ? 1 - double(given) : given, sum = 0;
  for (; x < 12; x += 1) sum += 1 / (x * x);
  const double r = 1 / (x * x);
  const double tail =
      1. / 6 - r * (1. / 30 - r * (1. / 42 - r * (1. / 30 - r * (5. / 66 - r * (691. / 2730 - r * 7 / 6)))));
  sum += (1 + 0.5 / x + r * tail) / x;
  return T(given < 0 ? square(M_PI / std::sin(M_PI * (given - std::rint(given)))) - sum : sum);
}

// Halley's method, from the leading terms of the tail's expansion. Near the middle, erf keeps the small difference.
template <class T> LG_ANYWHERE T ndtri(T given) {
  const double p = given > 0.5 ? 1 - double(given) : given;
  if (!(p > 0)) return p == 0 ? T(given > 0.5 ? HUGE_VAL : -HUGE_VAL) : T(NAN);
  const double t = -2 * log(p), root = std::sqrt(2 * M_PI);
  double x = p > 0.1 ? root * (p - 0.5) : -std::sqrt(t - log(2 * M_PI * t));
  for (int step = 0; step < 4; ++step) {
    const double excess = p > 0.1 ? 0.5 * erf(x * M_SQRT1_2) - (p - 0.5) : 0.5 * erfc(-x * M_SQRT1_2) - p;
    const double half = exp(x * x / 4), newton = excess * half * half * root;
    x -= newton / (1 + x * newton / 2);
  }
  return T(given > 0.5 ? -x : x);
}

// Integer division by 0 gives 0, and by -1 must not trap.
template <class T> LG_INLINE T fmod(T a, T b) {
  if constexpr (whole<T>) return b == 0 || (std::is_signed_v<T> && b == T(-1)) ? 0 : a % b;
  else return std::fmod(a, b);
}

template <class T> LG_INLINE T remainder(T a, T b) {
  const T rest = fmod(a, b);
  if (rest != 0) return (rest < 0) != (b < 0) ? rest + b : rest;
  return whole<T> ? 0 : std::copysign(0, b);
}

template <class T> LG_INLINE T floor_divide(T a, T b) {
  const T rest = fmod(a, b), borrow = rest != 0 && (rest < 0) != (b < 0);
  if constexpr (whole<T>) {
    return b == 0 ? 0 : std::is_signed_v<T> && b == T(-1) ? T(negative(a)) : a / b - borrow;
  } else {
    if (b == 0) return a / b;
    const T quotient = std::rint((a - rest) / b - borrow);
    return quotient != 0 ? quotient : std::copysign(T(0), a / b);
  }
}

template <class T> LG_ANYWHERE T by_squaring(T base, std::uint64_t exponent) {
  T result = T(1);
  for (; exponent; exponent /= 2, base = multiply(base, base))
    if (exponent % 2) result = multiply(result, base);
  return result;
}

template <class T> LG_INLINE T power(T a, T b) {
  if constexpr (whole<T>) {
    return by_squaring(a, b);
  } else if constexpr (complex<T>) {
    if (b.imag() != 0 || std::abs(b.real()) >= 100 || b.real() != std::rint(b.real()))
      return a == T{} && b.real() > 0 ? a : standard::pow(a, b);
    const T result = by_squaring(a, std::abs(b.real()));
    return b.real() < 0 ? divide(T(1), result) : result;
  } else {
    return std::pow(a, b);
  }
}

// A check that fails gives a harmless value, and the call stops after the loop.
LG_INLINE Index index(const auto& context, auto position, Index size) {
  if (std::cmp_less(position, size) && std::cmp_greater_equal(position, -size))
    return position < 0 ? position + size : position;
  context.refuse("an index is out of bounds", Cause::index);
  return 0;
}

template <class T> LG_INLINE T exponent(const auto& context, T x) {
  if (x < 0) context.refuse("integers to negative integer powers are not allowed");
  return x;
}

template <class T> LG_INLINE T exact(const auto& context, T narrowed, Index original) {
  if (!std::cmp_equal(narrowed, original)) context.refuse("a Python integer is out of bounds for the array's dtype");
  return narrowed;
}

template <class T> LG_INLINE T promise(const auto& context, T x, bool holds) {
  if (!holds) context.refuse("");
  return x;
}

#undef LG_ANALYTIC
#undef LG_BINARY
#undef LG_FUNCTION
#undef LG_LIBM
#undef LG_UNARY

}  // namespace lg::fn
