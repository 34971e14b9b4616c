// Element types: real and complex numbers, alone or with one value per vector lane.
#pragma once

#include <cmath>
#include <complex>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "platform.h"

#ifdef __CUDACC__
#include <thrust/complex.h>
#endif

// LG_ANYWHERE and LG_INLINE functions also run in a GPU's kernels.
#ifdef __CUDACC__
#define LG_ANYWHERE __host__ __device__
#else
#define LG_ANYWHERE
#endif
#define LG_INLINE LG_ANYWHERE LG_HOST_INLINE
#define LG_INLINE_LAMBDA __attribute__((always_inline))

#define LG_PRAGMA(text) _Pragma(#text)
#ifndef __CUDACC__
#define LG_UNROLL(most) LG_PRAGMA(GCC unroll most)
#else
#ifdef __CUDA_ARCH__
#define LG_UNROLL(most) LG_PRAGMA(unroll)
#else
#define LG_UNROLL(most)
#endif
#endif

namespace lg {

using Index = std::int64_t;

#ifdef LINGRAPH_DEVICE
constexpr bool on_device = true;
#else
constexpr bool on_device = false;
#endif

// Whether the compiler may not have been told that signed integers wrap, as they do in NumPy.
#ifdef LINGRAPH_STANDALONE
constexpr bool lacks_wrapping = true;
#else
constexpr bool lacks_wrapping = on_device;
#endif

// Laid out as std::complex, which can't hold vectors and calls a function to multiply.
template <class R> struct __attribute__((may_alias)) Complex {
  R re, im;
};
using Complex64 = Complex<float>;
using Complex128 = Complex<double>;

template <class E> constexpr bool is_complex = false;
template <class R> constexpr bool is_complex<Complex<R>> = true;

template <class E> struct RealOf {
  using type = E;
};
template <class R> struct RealOf<Complex<R>> {
  using type = R;
};
template <class E> using Real = typename RealOf<E>::type;

template <class T>
concept Inexact = std::is_floating_point_v<Real<T>>;

template <class R, int W> struct PackOf {
  typedef R type __attribute__((vector_size(W * sizeof(R))));
};
template <class R> struct PackOf<R, 1> {
  using type = R;
};
template <class R, int W> using Pack = typename PackOf<R, W>::type;

// W values of T that are computed on together.
template <class T, int W> struct LanesOf {
  using type = Pack<T, W>;
};
template <class R, int W> struct LanesOf<Complex<R>, W> {
  using type = Complex<Pack<R, W>>;
};
template <class T, int W> using Lanes = typename LanesOf<T, W>::type;

template <class T> constexpr int host_lanes = on_device ? 1 : vector_bytes / sizeof(Real<T>);

// DaCe's complex numbers, and the functions on them.
#ifdef __CUDACC__
namespace standard = thrust;
#else
namespace standard = std;
#endif

// DaCe's pointers as the kernels' types.
template <class T> LG_INLINE T* elements(T* p) { return p; }
LG_INLINE std::uint8_t* elements(bool* p) { return reinterpret_cast<std::uint8_t*>(p); }
LG_INLINE const std::uint8_t* elements(const bool* p) { return reinterpret_cast<const std::uint8_t*>(p); }
template <class R> LG_INLINE Complex<R>* elements(standard::complex<R>* p) { return reinterpret_cast<Complex<R>*>(p); }
template <class R> LG_INLINE const Complex<R>* elements(const standard::complex<R>* p) {
  return reinterpret_cast<const Complex<R>*>(p);
}

template <class A, class B> LG_INLINE auto operator+(Complex<A> a, Complex<B> b) {
  return Complex<decltype(a.re + b.re)>{a.re + b.re, a.im + b.im};
}
template <class A, class B> LG_INLINE auto operator-(Complex<A> a, Complex<B> b) {
  return Complex<decltype(a.re - b.re)>{a.re - b.re, a.im - b.im};
}
template <class A, class B> LG_INLINE auto operator*(Complex<A> a, Complex<B> b) {
  return Complex<decltype(a.re * b.re)>{a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
template <class R> LG_INLINE bool operator==(Complex<R> a, Complex<R> b) { return a.re == b.re && a.im == b.im; }

// An operand of a sum or product that must wrap.
template <class T> LG_INLINE auto wrapping(T x) {
  if constexpr (lacks_wrapping && std::is_integral_v<T>) return std::make_unsigned_t<decltype(+x)>(x);
  else return x;
}

template <class E> LG_INLINE E real(E x) { return x; }
template <class R> LG_INLINE R real(Complex<R> x) { return x.re; }

template <class E> LG_INLINE E conj_if(bool, E x) { return x; }
template <class R> LG_INLINE Complex<R> conj_if(bool wanted, Complex<R> x) { return {x.re, wanted ? -x.im : x.im}; }

template <class M, class E> LG_INLINE E select(M mask, E yes, E no) {
  if constexpr (is_complex<E>) return {mask ? yes.re : no.re, mask ? yes.im : no.im};
  else return mask ? yes : no;
}

template <class M, class E> LG_INLINE void swap_where(M mask, E& a, E& b) {
  const E old = a;
  a = select(mask, b, a);
  b = select(mask, old, b);
}

template <class M> LG_INLINE bool any(M mask) {
  if constexpr (std::is_arithmetic_v<M>) {
    return mask;
  } else {
    std::uint64_t words[sizeof mask / 8], seen = 0;
    std::memcpy(words, &mask, sizeof mask);
    for (auto word : words) seen |= word;
    return seen;
  }
}

template <class R> constexpr int lane_count = 1;
template <class R>
  requires requires(R x) { x[0]; }
constexpr int lane_count<R> = sizeof(R) / sizeof(R{}[0]);

template <class E> LG_INLINE auto lane(const E& x, int l) {
  if constexpr (is_complex<E>) return Complex<decltype(lane(x.re, l))>{lane(x.re, l), lane(x.im, l)};
  else if constexpr (lane_count<E> == 1) return x;
  else return x[l];
}

template <class E, class T> LG_INLINE void set_lane(E& x, int l, T value) {
  if constexpr (is_complex<E>) set_lane(x.re, l, value.re), set_lane(x.im, l, value.im);
  else if constexpr (lane_count<E> == 1) x = value;
  else x[l] = value;
}

// A symbol's value, to be computed with.
LG_INLINE double inexact(double x) { return x; }
template <class R> LG_INLINE standard::complex<double> inexact(standard::complex<R> z) { return z; }

// `value` in every lane of E.
template <class E, class S> LG_INLINE E splat(S value) {
  if constexpr (is_complex<S>) return {splat<Real<E>>(value.re), splat<Real<E>>(value.im)};
  else if constexpr (requires { value.imag(); }) return splat<E>(Complex128{value.real(), value.imag()});
  else if constexpr (is_complex<E>) return {splat<Real<E>>(value), Real<E>{}};
  else if constexpr (std::is_same_v<E, S> || lane_count<E> == 1) return E(value);
  else return decltype(lane(E{}, 0))(value) - E{};
}

// a·b + c, with one rounding where the hardware has that. Programs are compiled without contraction, so that the
// user's own arithmetic rounds as in NumPy, and kernels ask for it here.
template <class R> LG_INLINE R multiply_add(R a, R b, R c) {
#if defined(__clang__) && !defined(__CUDACC__)
#pragma clang fp contract(fast)
  return a * b + c;
#elif defined(__CUDA_ARCH__) || defined(__FP_FAST_FMA)
  using S = decltype(lane(a, 0));
  if constexpr (!std::is_floating_point_v<S>) return a * b + c;
  else if constexpr (lane_count<R> == 1) return std::fma(a, b, c);
  else return fused_lanes(a, b, c);
#else
  return a * b + c;
#endif
}

// sum + a·b and sum - a·b. Either factor may be one number for all lanes.
template <class E, class A, class B> LG_INLINE E plus_product(E sum, A a, B b) {
  if constexpr (is_complex<E>)
    return {plus_product(plus_product(sum.re, a.re, b.re), -a.im, b.im),
            plus_product(plus_product(sum.im, a.re, b.im), a.im, b.re)};
  else return multiply_add(splat<E>(a), splat<E>(b), sum);
}
template <class E, class A, class B> LG_INLINE E minus_product(E sum, A a, B b) {
  if constexpr (is_complex<E>) return plus_product(sum, A{-a.re, -a.im}, b);
  else return plus_product(sum, -a, b);
}

template <class E> LG_INLINE E not_a_number() {
  const auto nan = splat<Real<E>>(std::numeric_limits<float>::quiet_NaN());
  if constexpr (is_complex<E>) return {nan, nan};
  else return nan;
}

// |re| + |im|, by which LAPACK chooses pivots.
template <class E> LG_INLINE Real<E> magnitude(E x) {
  if constexpr (is_complex<E>) {
    return magnitude(x.re) + magnitude(x.im);
  } else if constexpr (lane_count<E> == 1) {
    return std::abs(x);
  } else {
    using Bits = decltype(x < x);
    return E(Bits(x) & ~Bits(-E{}));
  }
}

template <class R> LG_INLINE R square_root(R x) {
  R root{};
  LG_UNROLL(16)
  for (int l = 0; l < lane_count<R>; ++l) set_lane(root, l, std::sqrt(lane(x, l)));
  return root;
}

template <class E, class R> LG_INLINE E over_real(E x, R d) {
  if constexpr (is_complex<E>) return {x.re / d, x.im / d};
  else return x / d;
}

// Divides by one number many times. A reciprocal would overflow for a tiny divisor, and would
// leave equal rows a rounding error apart instead of exactly singular.
template <class E> struct Divisor {
  E d;
  LG_INLINE explicit Divisor(E value) : d(value) {}
  template <class X> LG_INLINE X operator()(X x) const { return x / d; }
};

// Scaled, so that the squared modulus neither overflows nor vanishes.
template <class R> struct Divisor<Complex<R>> {
  Complex<R> direction;
  R length;
  LG_INLINE explicit Divisor(Complex<R> d) {
    const auto flat = magnitude(d.re) >= magnitude(d.im);
    const R large = flat ? d.re : d.im, small = flat ? d.im : d.re, ratio = small / large, one = splat<R>(1);
    direction = {flat ? one : ratio, flat ? -ratio : -one};
    length = large + small * ratio;
  }
  template <class X> LG_INLINE X operator()(X x) const { return over_real(x * direction, length); }
};

}  // namespace lg
