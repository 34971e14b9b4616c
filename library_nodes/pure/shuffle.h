// Moving numbers between memory order and vector lanes, in registers.
#pragma once

#include <utility>

#include "../common/number.h"

namespace lg {

template <int N> using Indices = std::make_integer_sequence<int, N>;

// Picks lanes out of a and b laid end to end.
template <int... Pick, class V> LG_INLINE auto shuffle(V a, V b) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, Pick...);
#else
  constexpr int W = lane_count<V>;
  return Pack<decltype(lane(a, 0)), sizeof...(Pick)>{(Pick < W ? a : b)[Pick % W]...};
#endif
}

template <int First, class V, int... I> LG_INLINE auto lanes_from(V a, V b, std::integer_sequence<int, I...>) {
  return shuffle<(First + I)...>(a, b);
}

// Swaps a's odd blocks of Size lanes with b's even ones.
template <int Size, class V, int... I> LG_INLINE void exchange(V& a, V& b, std::integer_sequence<int, I...>) {
  constexpr int W = sizeof...(I);
  const V even = shuffle<(I & Size ? W + I - Size : I)...>(a, b);
  b = shuffle<(I & Size ? W + I : I + Size)...>(a, b);
  a = even;
}

// Transposes each of the N×N squares that N vectors hold side by side.
template <int N, int Size = 1, class V> LG_INLINE void transpose_squares(V* v) {
  if constexpr (Size < N) {
#pragma GCC unroll 64
    for (int i = 0; i < N; ++i)
      if (!(i & Size)) exchange<Size>(v[i], v[i + Size], Indices<lane_count<V>>{});
    transpose_squares<N, 2 * Size>(v);
  }
}

// The combination of all lanes, in every lane.
template <int Size = 1, class V, class Op> LG_INLINE V over_lanes(V v, Op op) {
  if constexpr (Size == lane_count<V>) return v;
  else
    return [&]<int... I>(std::integer_sequence<int, I...>) LG_INLINE_LAMBDA {
      return over_lanes<2 * Size>(op(v, shuffle<(I ^ Size)...>(v, v)), op);
    }(Indices<lane_count<V>>{});
}

// W adjacent numbers as lanes, and back. g++ would copy two vectors at once through the stack, in smaller pieces.
template <int W, class T> LG_INLINE Lanes<T, W> read_lanes(const T* from) {
  if constexpr (is_complex<T>) {
    const auto* const parts = reinterpret_cast<const Real<T>*>(from);
    const auto low = read_lanes<W>(parts), high = read_lanes<W>(parts + W);
    return [&]<int... I>(std::integer_sequence<int, I...>) LG_INLINE_LAMBDA {
      return Lanes<T, W>{shuffle<(2 * I)...>(low, high), shuffle<(2 * I + 1)...>(low, high)};
    }(Indices<W>{});
  } else {
    Lanes<T, W> v;
    std::memcpy(&v, from, sizeof v);
    return v;
  }
}

template <int W, class T> LG_INLINE void write_lanes(Lanes<T, W> v, T* to) {
  if constexpr (is_complex<T>)
    [&]<int... I>(std::integer_sequence<int, I...>) LG_INLINE_LAMBDA {
      write_lanes<W>(shuffle<(I / 2 + I % 2 * W)...>(v.re, v.im), reinterpret_cast<Real<T>*>(to));
      write_lanes<W>(shuffle<((W + I) / 2 + I % 2 * W)...>(v.re, v.im), reinterpret_cast<Real<T>*>(to) + W);
    }(Indices<W>{});
  else std::memcpy(to, &v, sizeof v);
}

// A vector of W lanes made of the N numbers at each of from[0] + at, from[N] + at, ...
template <int W, int N, class R> LG_INLINE Pack<R, W> join_pieces(const R* const* from, Index at) {
  Pack<R, W> v;
  if constexpr (W == N) {
    std::memcpy(&v, from[0] + at, sizeof v);
  } else if constexpr (W == 2) {
    v = Pack<R, 2>{from[0][at], from[1][at]};
  } else {
    v = lanes_from<0>(join_pieces<W / 2, N>(from, at), join_pieces<W / 2, N>(from + W / 2, at), Indices<W>{});
  }
  return v;
}

template <int W, int N, class R> LG_INLINE void split_pieces(Pack<R, W> v, R* const* to, Index at) {
  if constexpr (W == N) {
    std::memcpy(to[0] + at, &v, sizeof v);
  } else if constexpr (W == 2) {
    to[0][at] = v[0], to[1][at] = v[1];
  } else {
    split_pieces<W / 2, N>(lanes_from<0>(v, v, Indices<W / 2>{}), to, at);
    split_pieces<W / 2, N>(lanes_from<W / 2>(v, v, Indices<W / 2>{}), to + W / 2, at);
  }
}

// v[j][l] = from[l][at + j] for j < Count. Reads nothing else.
template <int W, int Count, int N = W, class R> LG_INLINE void to_lanes(const R* const* from, Index at, Pack<R, W>* v) {
  if constexpr (Count >= N) {
#pragma GCC unroll 4
    for (int j = 0; j + N <= Count; j += N) {
      Pack<R, W> square[N];
#pragma GCC unroll 64
      for (int i = 0; i < N; ++i) square[i] = join_pieces<W, N>(from + i, at + j);
      transpose_squares<N>(square);
#pragma GCC unroll 64
      for (int i = 0; i < N; ++i) v[j + i] = square[i];
    }
  }
  if constexpr (Count % N) to_lanes<W, Count % N, N / 2>(from, at + Count / N * N, v + Count / N * N);
}

// to[l][at + j] = v[j][l] for j < Count. Writes nothing else.
template <int W, int Count, int N = W, class R> LG_INLINE void from_lanes(const Pack<R, W>* v, R* const* to, Index at) {
  if constexpr (Count >= N) {
#pragma GCC unroll 4
    for (int j = 0; j + N <= Count; j += N) {
      Pack<R, W> square[N];
#pragma GCC unroll 64
      for (int i = 0; i < N; ++i) square[i] = v[j + i];
      transpose_squares<N>(square);
#pragma GCC unroll 64
      for (int i = 0; i < N; ++i) split_pieces<W, N>(square[i], to + i, at + j);
    }
  }
  if constexpr (Count % N) from_lanes<W, Count % N, N / 2>(v + Count / N * N, to, at + Count / N * N);
}

}  // namespace lg
