// All that the kernels assume of the processor and the C library. Other processors get plain C++.
#pragma once

#include <cmath>

#if defined(__ARM_NEON) && defined(__aarch64__) && !defined(__CUDACC__)
#define LG_NEON
#include <arm_neon.h>
#endif

#define LG_HOST_INLINE inline __attribute__((always_inline))
#define LG_TEXT(words) #words
#define LG_EXPANDED_TEXT(words) LG_TEXT(words)

// The name that the linker has for a C function. macOS puts an underscore in front.
#define LG_C_SYMBOL(name) __asm__(LG_EXPANDED_TEXT(__USER_LABEL_PREFIX__) name)

// glibc has had vector versions of some functions since these releases. g++ calls them if told, and they are good to 4
// ulp.
#if defined(__GLIBC__) && defined(__x86_64__) && !defined(__clang__)
#define LG_VECTOR_2_22 __attribute__((simd("notinbranch")))
#if __GLIBC_PREREQ(2, 35)
#define LG_VECTOR_2_35 LG_VECTOR_2_22
#endif
#else
#define LG_VECTOR_2_22
#endif
#ifndef LG_VECTOR_2_35
#define LG_VECTOR_2_35
#endif

namespace lg {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#elif defined(__AVX__)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif

// a·b + c with one rounding, for vectors.
template <class V> LG_HOST_INLINE V fused_lanes(V a, V b, V c) {
  constexpr bool is_single = sizeof a[0] == 4;
#if defined(__FMA__) && !defined(__CUDACC__) && !defined(__clang__)
  if constexpr (sizeof(V) == 16 && is_single) return __builtin_ia32_vfmaddps(a, b, c);
  if constexpr (sizeof(V) == 16 && !is_single) return __builtin_ia32_vfmaddpd(a, b, c);
  if constexpr (sizeof(V) == 32 && is_single) return __builtin_ia32_vfmaddps256(a, b, c);
  if constexpr (sizeof(V) == 32 && !is_single) return __builtin_ia32_vfmaddpd256(a, b, c);
#endif
#if defined(__AVX512F__) && !defined(__CUDACC__) && !defined(__clang__)
  // With every lane (-1), in the current rounding mode (4).
  if constexpr (sizeof(V) == 64 && is_single) return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
  if constexpr (sizeof(V) == 64 && !is_single) return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4);
#endif
#ifdef LG_NEON
  if constexpr (sizeof(V) == 16 && is_single) return V(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
  if constexpr (sizeof(V) == 16 && !is_single) return V(vfmaq_f64(float64x2_t(c), float64x2_t(a), float64x2_t(b)));
#endif
  for (unsigned l = 0; l < sizeof(V) / sizeof a[0]; ++l) c[l] = std::fma(a[l], b[l], c[l]);
  return c;
}

// With all 16 registers of AVX in use, g++ would rather load a vector again at each use.
template <class V> LG_HOST_INLINE void keep_in_register(V& x) {
#ifdef __AVX__
  asm("" : "+v"(x));
#endif
}

}  // namespace lg
