// Combining many terms in a balanced tree, with vectors. The tree depends only on the sizes.
#pragma once

#include "../cpu/number.h"

namespace lg::pairwise {

// The widest row that `rows` takes.
template <class T> constexpr Index strip = 4096 / sizeof(T);

// Combines term(begin), ..., term(end - 1), of which there is at least one.
template <class T, class Op, class Term> T line(Op op, Term term, Index begin, Index end) {
  constexpr Index L = sizeof(T) < 8 ? 32 : 16;
  const Index count = end - begin;
  if (count > 16 * L) {
    const Index middle = begin + count / (2 * L) * L;
    return op(line<T>(op, term, begin, middle), line<T>(op, term, middle, end));
  }
  T total;
  if (count < L) {
    total = term(begin++);
  } else {
    T sums[L];
    _Pragma("omp simd") for (Index l = 0; l < L; ++l) sums[l] = term(begin + l);
    for (begin += L; begin + L <= end; begin += L) {
      _Pragma("omp simd") for (Index l = 0; l < L; ++l) sums[l] = op(sums[l], term(begin + l));
    }
    _Pragma("GCC unroll 5") for (Index half = L / 2; half; half /= 2) {
      for (Index l = 0; l < half; ++l) sums[l] = op(sums[l], sums[l + half]);
    }
    if (begin == end) return sums[0];
    return op(sums[0], line<T>(op, term, begin, end));
  }
  for (; begin < end; ++begin) total = op(total, term(begin));
  return total;
}

// out[j] = the combination over i in [begin, end) of what leaf(i0, i1, out) gives for at most
// `most` rows at a time.
template <class T, class Op, class Leaf>
void tree(Op op, const Leaf& leaf, Index most, Index begin, Index end, Index width, T* out) {
  if (end - begin <= most) return leaf(begin, end, out);
  const Index middle = begin + (end - begin + most) / (2 * most) * most;
  T other[strip<T>];
  tree(op, leaf, most, begin, middle, width, out);
  tree(op, leaf, most, middle, end, width, other);
  _Pragma("omp simd") for (Index j = 0; j < width; ++j) out[j] = op(out[j], other[j]);
}

// out[j] = the combination of term(i, j) over i in [begin, end), for j < width.
template <class T, class Op, class Term> void rows(Op op, Term term, Index begin, Index end, Index width, T* out) {
  const auto leaf = [=](Index i, Index last, T* __restrict__ sums) {
    const auto four = [&](Index j) LG_INLINE_LAMBDA { return op(op(term(i, j), term(i + 1, j)), op(term(i + 2, j), term(i + 3, j))); };
    _Pragma("omp simd") for (Index j = 0; j < width; ++j) sums[j] = term(i, j);
    for (++i; i + 4 <= last; i += 4) {
      _Pragma("omp simd") for (Index j = 0; j < width; ++j) sums[j] = op(sums[j], four(j));
    }
    for (; i < last; ++i) {
      _Pragma("omp simd") for (Index j = 0; j < width; ++j) sums[j] = op(sums[j], term(i, j));
    }
  };
  tree(op, leaf, 33, begin, end, width, out);
}

}  // namespace lg::pairwise
