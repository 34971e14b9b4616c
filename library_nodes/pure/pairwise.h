// Combining many terms in a balanced tree, with vectors. The tree depends only on the sizes.
#pragma once

#include "../common/number.h"

namespace lg::pairwise {

// The widest row that `rows` takes.
template <class T> constexpr Index strip = 4096 / sizeof(T);

// How many sums run along a line at once.
template <class T> constexpr Index chains = sizeof(T) < 8 ? 32 : 16;

// out[l] = the combination of term(begin + l + k * chains) over k < groups.
template <class T, class Op, class Term> void interleaved(Op op, Term term, Index begin, Index groups, T* out) {
  // Runs are as short as NumPy's, for its accuracy. One call takes several, because a call costs as much as a run.
  constexpr Index L = chains<T>, run = 16;
  T sums[L];
  if (groups > 4 * run) {
    interleaved(op, term, begin, groups / 2, out);
    interleaved(op, term, begin + groups / 2 * L, groups - groups / 2, sums);
#pragma omp simd
    for (Index l = 0; l < L; ++l) out[l] = op(out[l], sums[l]);
    return;
  }
  for (Index first = 0; first < groups; first += run) {
#pragma omp simd
    for (Index l = 0; l < L; ++l) sums[l] = term(begin + first * L + l);
    for (Index k = first + 1; k < std::min(first + run, groups); ++k) {
#pragma omp simd
      for (Index l = 0; l < L; ++l) sums[l] = op(sums[l], term(begin + k * L + l));
    }
    if (first == 0) {
#pragma omp simd
      for (Index l = 0; l < L; ++l) out[l] = sums[l];
    } else {
#pragma omp simd
      for (Index l = 0; l < L; ++l) out[l] = op(out[l], sums[l]);
    }
  }
}

template <Index Count, class T, class Op> LG_INLINE T halving(Op op, T* sums) {
  if constexpr (Count == 1) {
    return *sums;
  } else {
#pragma omp simd
    for (Index l = 0; l < Count / 2; ++l) sums[l] = op(sums[l], sums[l + Count / 2]);
    return halving<Count / 2>(op, sums);
  }
}

// Combines term(begin), ..., term(end - 1), of which there is at least one.
template <class T, class Op, class Term> T line(Op op, Term term, Index begin, Index end) {
  constexpr Index L = chains<T>;
  const Index groups = (end - begin) / L, rest = begin + groups * L;
  if (groups == 0) {
    T total = term(begin);
    while (++begin < end) total = op(total, term(begin));
    return total;
  }
  T sums[L];
  interleaved(op, term, begin, groups, sums);
  const T total = halving<L>(op, sums);
  return rest == end ? total : op(total, line<T>(op, term, rest, end));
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
#pragma omp simd
  for (Index j = 0; j < width; ++j) out[j] = op(out[j], other[j]);
}

// out[j] = the combination of term(i, j) over i in [begin, end), for j < width.
template <class T, class Op, class Term> void rows(Op op, Term term, Index begin, Index end, Index width, T* out) {
  const auto leaf = [=](Index i, Index last, T* __restrict__ sums) {
    const auto four = [&](Index k, Index j) LG_INLINE_LAMBDA {
      return op(op(term(k, j), term(k + 1, j)), op(term(k + 2, j), term(k + 3, j)));
    };
#pragma omp simd
    for (Index j = 0; j < width; ++j) sums[j] = term(i, j);
    for (++i; i + 8 <= last; i += 8) {  // eight rows at once keep more loads from memory under way
#pragma omp simd
      for (Index j = 0; j < width; ++j) sums[j] = op(sums[j], op(four(i, j), four(i + 4, j)));
    }
    for (; i < last; ++i) {
#pragma omp simd
      for (Index j = 0; j < width; ++j) sums[j] = op(sums[j], term(i, j));
    }
  };
  tree(op, leaf, 33, begin, end, width, out);
}

}  // namespace lg::pairwise
