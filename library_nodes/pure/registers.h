// A block of a matrix in vector registers, which is what the kernels for medium sizes compute on.
#pragma once

#include "copy.h"

namespace lg::medium {

template <class T> constexpr Index width = host_lanes<T>;
template <class T> using Vector = Lanes<T, width<T>>;

// With four rows, this many vectors leave enough registers for the operands. A block is never narrower than it is high.
constexpr Index block_rows = 4;
template <class T>
constexpr Index most_vectors =
    std::max<Index>((vector_bytes == 64 ? 4 : 3) / (is_complex<T> ? 2 : 1), block_rows / width<T>);

// One real vector needs more rows, or each multiply-add would wait for the one before.
template <class T, Index Vectors> constexpr Index rows_beside = Vectors == 1 && !is_complex<T> ? 8 : block_rows;

// The numbers 0, 1, 2, ... in the lanes.
template <class T> LG_INLINE Real<Vector<T>> lane_numbers() {
  return []<int... I>(std::integer_sequence<int, I...>)
             LG_INLINE_LAMBDA { return Real<Vector<T>>{I...}; }(Indices<width<T>>{});
}

template <class V> LG_INLINE V in_register(V x) {
  if constexpr (!is_complex<V>) keep_in_register(x);
  return x;
}

// Calls visit(std::integral_constant<Index, count>), for a count from 1 to Most.
template <Index Most, class F> LG_INLINE void with_constant(Index count, F visit) {
  if constexpr (Most > 1)
    if (count < Most) return with_constant<Most - 1>(count, visit);
  visit(std::integral_constant<Index, Most>{});
}

// The vectors in the next strip, if `cols` columns remain. It avoids leaving a last strip of one.
template <class T> constexpr Index next_strip(Index cols) {
  constexpr Index most = most_vectors<T>;
  const Index all = (cols + width<T> - 1) / width<T>;
  return all == most + 1 && most > 2 ? most - 1 : std::min(all, most);
}

// Covers the columns with strips, and calls visit(first column, vectors) for each.
template <class T, class F> LG_INLINE void each_strip(Index begin, Index end, F visit) {
  for (Index count; begin < end; begin += count * width<T>)
    with_constant<most_vectors<T>>(count = next_strip<T>(end - begin),
                                   [&](auto vectors) LG_INLINE_LAMBDA { visit(begin, vectors); });
}

// Rows that are a multiple of 512 bytes apart compete for a few sets of the cache.
template <class T> constexpr bool rows_collide(Index down) { return down * sizeof(T) % 512 == 0; }

// A row-major copy whose rows are aligned, and padded with zeros to whole vectors.
template <class T> class Padded {
 public:
  Padded(Index rows, Index cols)
      : down_(stride(cols)), space_(rows * down_), matrix{space_.data(), rows, cols, down_, 1} {
    for (Index i = 0; i < rows && cols % W; ++i) write_lanes<W>(Vector<T>{}, &matrix(i, cols / W * W));
  }
  explicit Padded(Matrix<const T> from) : Padded(from.rows, from.cols) { copy(from, matrix); }

 private:
  static constexpr Index W = width<T>;
  static Index stride(Index cols) {
    const Index whole = pieces_of(cols, W) * W;
    return rows_collide<T>(whole) ? whole + 64 / sizeof(Real<T>) : whole;
  }

  Index down_;
  Workspace<T> space_;

 public:
  const Matrix<T> matrix;
};

template <class T, Index Rows, Index Vectors> struct Block {
  static constexpr Index W = width<T>;

  template <class F> LG_INLINE void each(F visit) {
    LG_UNROLL(8)
    for (Index i = 0; i < Rows; ++i) {
      LG_UNROLL(4)
      for (Index v = 0; v < Vectors; ++v) visit(at[i][v], i, v);
    }
  }

  // Adds a b. Where `a` has too few rows, its last repeats. The rows of b are `down` apart, and their
  // last vector starts at `last`.
  LG_INLINE void add(Matrix<const T> a, const T* b, Index down, Index last = (Vectors - 1) * W) {
    Index rows[Rows];
    LG_UNROLL(8)
    for (Index i = 0; i < Rows; ++i) rows[i] = std::min(i, a.rows - 1) * a.down;
    const auto run = [&](bool conjugate) LG_INLINE_LAMBDA {
      const T* column = a.data;
      for (Index k = a.cols; k > 0; --k, column += a.across, b += down) {
        Vector<T> row[Vectors];
        LG_UNROLL(4)
        for (Index v = 0; v < Vectors; ++v) row[v] = in_register(read_lanes<W>(b + (v + 1 < Vectors ? v * W : last)));
        each([&](Vector<T>& sum, Index i, Index v) LG_INLINE_LAMBDA {
          sum = plus_product(sum, splat<Vector<T>>(conj_if(conjugate, column[rows[i]])), row[v]);
        });
      }
    };
    if (is_complex<T> && a.conjugated) run(true);
    else run(false);
  }

  // Subtracts a b. A negated factor would take a register that can't be spared.
  LG_INLINE void subtract(Matrix<const T> a, const T* b, Index down) {
    const auto negate = [](Vector<T>& x, Index, Index) LG_INLINE_LAMBDA { x = Vector<T>{} - x; };
    each(negate), add(a, b, down), each(negate);
  }

  // Moves the first `height` rows from and to a matrix whose rows are `down` apart.
  LG_INLINE void load(const T* from, Index down, Index height) {
    each([&](Vector<T>& x, Index i, Index v)
             LG_INLINE_LAMBDA { x = read_lanes<W>(from + std::min(i, height - 1) * down + v * W); });
  }
  LG_INLINE void store(T* to, Index down, Index height) {
    each([&](Vector<T>& x, Index i, Index v) LG_INLINE_LAMBDA {
      if (i < height) write_lanes<W>(x, to + i * down + v * W);
    });
  }

  Vector<T> at[Rows][Vectors];
};

}  // namespace lg::medium
