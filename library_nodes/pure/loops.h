// Loops that run a formula over an array. An extent is an Index, or Fixed where it is known.
#pragma once

#include <cstring>

#include "../cpu/axes.h"
#include "../cpu/threads.h"
#include "../cpu/workspace.h"
#include "pairwise.h"

namespace lg {

template <Index N> using Fixed = std::integral_constant<Index, N>;

// Whether loops are so short that they should run in place, with no call.
template <class... Extent> constexpr bool is_brief = false;
template <Index... N> constexpr bool is_brief<Fixed<N>...> = (N * ...) <= 2048;
// Whether a row is too short for even a part of a vector to pay.
template <class Extent> constexpr bool is_tiny = false;
template <Index N> constexpr bool is_tiny<Fixed<N>> = N < 4;

template <bool Vectorise, class F> LG_INLINE void along_row(Index begin, Index end, F body) {
  if constexpr (Vectorise) {
#pragma omp simd
    for (Index j = begin; j < end; ++j) body(j);
  } else {
    for (Index j = begin; j < end; ++j) body(j);
  }
}

// Calls body(o, i, j) for every element, in square tiles if an operand is transposed.
template <bool Tiled, bool Vectorise, class O, class R, class C, class F>
LG_INLINE void each_element(const ErrorContext& context, O outer, R rows, C cols, double cost, const F& body) {
  if constexpr (is_brief<O, R, C>) {
    for (Index o = 0; o < outer; ++o)
      for (Index i = 0; i < rows; ++i)
        along_row<Vectorise && !is_brief<C, Fixed<256>>>(0, cols, [&](Index j) LG_INLINE_LAMBDA { body(o, i, j); });
    if (!Vectorise) context.stop_if_failed();
  } else {
    const Index width = Tiled ? 32 : 4096, height = Tiled ? 32 : pieces_of(width, std::max<Index>(cols, 1));
    const Index across = pieces_of(cols, width), tiles = pieces_of(rows, height) * across;
    share(context, outer * tiles, cost * outer * rows * cols, [=](Index first, Index last) {
      const F local = body;  // a copy that stores through its pointers can't change
      for (Index task = first; task < last; ++task) {
        const Index o = task / tiles, top = task % tiles / across * height, left = task % across * width;
        for (Index i = top; i < std::min<Index>(top + height, rows); ++i) {
          const auto element = [&](Index j) LG_INLINE_LAMBDA { local(o, i, j); };
          if constexpr (is_brief<C, Fixed<256>>) along_row<Vectorise && !is_tiny<C>>(0, cols, element);
          else along_row<Vectorise>(left, std::min<Index>(left + width, cols), element);
        }
      }
    });
  }
}

// Calls store(o, j, total) with the combination of term(o, k, j) over k < count.
template <class T, class O, class K, class J, class Op, class Term, class Store>
LG_INLINE void map_reduce(const ErrorContext& context, O outer, K count, J inner, double cost, T if_empty, Op op,
                          const Term& term, const Store& store) {
  if (count == 0) {
    for (Index o = 0; o < outer; ++o)
      for (Index j = 0; j < inner; ++j) store(o, j, if_empty);
  } else if constexpr (is_brief<K, Fixed<128>>) {
    const auto fold = [=](Index o, Index j) LG_INLINE_LAMBDA {
      T total = term(o, 0, j);
      const Index end = count;  // g++ ignores the pragma if the loop's test has a conversion
#pragma GCC unroll 16
      for (Index k = 1; k < end; ++k) total = op(total, term(o, k, j));
      store(o, j, total);
    };
    // Vectors run across the results.
    if constexpr (std::is_same_v<J, Fixed<1>>)
      each_element<false, true>(context, Fixed<1>{}, Fixed<1>{}, outer, cost * count,
                                [=](Index, Index, Index o) LG_INLINE_LAMBDA { fold(o, 0); });
    else
      each_element<false, true>(context, Fixed<1>{}, outer, inner, cost * count,
                                [=](Index, Index o, Index j) LG_INLINE_LAMBDA { fold(o, j); });
  } else {
    constexpr Index strip = pairwise::strip<T>;
    const Index strips = pieces_of(inner, strip), tasks = outer * strips;
    const double work = cost * outer * count * inner;
    // With few results, threads share the terms, in a way that doesn't depend on their number.
    const Index splits = tasks < 16 && work > work_worth_sharing ? std::min<Index>(count, 16) : 1;
    const Workspace<T> partial(splits > 1 ? tasks * splits * strip : 0);
    const auto finish = [&](Index task, const T* sums) {
      const Index left = task % strips * strip;
      for (Index j = 0; j < std::min<Index>(strip, inner - left); ++j) store(task / strips, left + j, sums[j]);
    };
    share(context, tasks * splits, work, [&](Index first, Index last) {
      T own[std::is_same_v<J, Fixed<1>> ? 1 : strip];
      for (Index piece = first; piece < last; ++piece) {
        const Index task = piece % tasks, split = piece / tasks, o = task / strips, left = task % strips * strip;
        const Index begin = count * split / splits, end = count * (split + 1) / splits;
        T* sums = splits > 1 ? &partial[(task * splits + split) * strip] : own;
        if constexpr (std::is_same_v<J, Fixed<1>>)
          *sums = pairwise::line<T>(op, [=](Index k) LG_INLINE_LAMBDA { return term(o, k, 0); }, begin, end);
        else
          pairwise::rows(
              op, [=](Index k, Index j) LG_INLINE_LAMBDA { return term(o, k, left + j); }, begin, end,
              std::min<Index>(strip, inner - left), sums);
        if (splits == 1) finish(task, sums);
      }
    });
    for (Index task = 0; splits > 1 && task < tasks; ++task) {
      T* sums = &partial[task * splits * strip];
      for (Index half = 1; half < splits; half *= 2)
        for (Index split = 0; split + half < splits; split += 2 * half)
          for (Index j = 0; j < std::min<Index>(strip, inner - task % strips * strip); ++j)
            sums[split * strip + j] = op(sums[split * strip + j], sums[(split + half) * strip + j]);
      finish(task, sums);
    }
  }
}

// Running sums along `along`, one term after another as in NumPy.
template <class T> void cumsum(const ErrorContext& context, const T* in, T* out, Axis outer, Axis along, Axis inner) {
  const Index strips = pieces_of(inner.extent, 512);
  share(context, outer.extent * strips, 2.0 * outer.extent * along.extent * inner.extent, [=](Index first, Index last) {
    for (Index task = first; task < last; ++task) {
      const Index o = task / strips, left = task % strips * 512, width = std::min<Index>(512, inner.extent - left);
      const Matrix<const T> a{in + o * outer.from + left * inner.from, along.extent, width, along.from, inner.from};
      const Matrix<T> b{out + o * outer.to + left * inner.to, along.extent, width, along.to, inner.to};
      if (width == 1) {
        T total{};
        for (Index k = 0; k < a.rows; ++k) b(k, 0) = total = k ? T(total + a(k, 0)) : a(k, 0);
      } else {
        for (Index k = 0; k < a.rows; ++k)
          for (Index j = 0; j < width; ++j) b(k, j) = k ? T(b(k - 1, j) + a(k, j)) : a(k, j);
      }
    }
  });
}

template <class T> LG_INLINE Matrix<T> column(T* data, Index length, Index stride) {
  return {data, length, 1, stride, 0};
}

LG_INLINE void scatter(const ErrorContext& context, auto in, auto indices, auto values, auto out, bool add) {
  for (Index i = 0; in.data != out.data && i < in.rows; ++i) out(i, 0) = in(i, 0);
  for (Index i = 0; i < indices.rows; ++i)
    if (context.require(indices(i, 0) >= 0 && indices(i, 0) < out.rows, "an index is out of bounds"))
      out(indices(i, 0), 0) = add ? out(indices(i, 0), 0) + values(i, 0) : values(i, 0);
}

// Writes the positions of the true elements. It has no branch for each element, and skips blocks that have none.
void nonzero(auto mask, auto positions, auto* count) {
  constexpr Index block = 64;
  Index found = 0;
  for (Index first = 0; first < mask.rows; first += block) {
    if (first + block <= mask.rows && mask.down == 1) {
      static constexpr bool none[block]{};
      if (!std::memcmp(&mask(first, 0), none, block)) continue;
    }
    for (Index i = first; i < std::min(first + block, mask.rows); ++i) {
      positions(found, 0) = i;
      found += mask(i, 0);
    }
  }
  *count = found;
}

}  // namespace lg
