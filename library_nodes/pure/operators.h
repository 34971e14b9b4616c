// How the terms of a reduction are converted and combined.
#pragma once

#include "../common/number.h"

namespace lg::reduction {

template <class T> LG_INLINE bool is_nan(T x) { return !(x == x); }

// Complex numbers are ordered by their real part first, as in NumPy.
template <class T> LG_INLINE bool greater(T a, T b) {
  if constexpr (is_complex<T>) return !is_nan(a) & !is_nan(b) & ((a.re > b.re) | ((a.re == b.re) & (a.im > b.im)));
  else return a > b;
}

// Max and Min take two selections, because g++ turns one on a joint condition into branches, which stop vectors.
template <class T> LG_INLINE T where(bool condition, T a, T b) { return condition ? a : b; }

#define LG_OPERATOR(name, result)                                                   \
  struct name {                                                                     \
    template <class T> LG_INLINE T operator()(T a, T b) const { return T(result); } \
  }
LG_OPERATOR(Sum, wrapping(a) + wrapping(b));
LG_OPERATOR(Product, wrapping(a) * wrapping(b));
LG_OPERATOR(Max, where(is_nan(a), a, where(greater(a, b), a, b)));
LG_OPERATOR(Min, where(is_nan(a), a, where(greater(b, a), a, b)));
LG_OPERATOR(And, a& b);
LG_OPERATOR(Or, a | b);
LG_OPERATOR(Xor, a ^ b);
#undef LG_OPERATOR

// A truth value that is a byte to the vectoriser, which gives up on bool.
enum Truth : unsigned char {};

template <class To, class From> LG_INLINE To convert(From x) {
  if constexpr (std::is_same_v<To, Truth>) return Truth(!(x == From{}));
  else if constexpr (is_complex<To>) return splat<To>(x);
  else return To(x);
}

}  // namespace lg::reduction
