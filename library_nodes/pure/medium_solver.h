// Triangular solves, Cholesky and LU of one matrix that fits the cache. They work on a padded row-major copy, in which
// each block is brought up to date in registers and stored once.
#pragma once

#include "registers.h"
#include "tile.h"
#include "unblocked.h"

namespace lg::medium {

// x -= a b, for one strip of padded rows that are `down` apart.
template <class T, Index Vectors>
__attribute__((noinline)) void subtract_strip(const Matrix<const T>& a, const T* b, T* x, Index down) {
  constexpr Index R = rows_beside<T, Vectors>;
  for (Index i = 0; i < a.rows; i += R) {
    const Index height = std::min(R, a.rows - i);
    Block<T, R, Vectors> block;
    block.load(x + i * down, down, height);
    block.subtract(a.row_range(i, i + height), b, down);
    block.store(x + i * down, down, height);
  }
}

// Solves with the lower triangle of `a` for the first `height` rows of a block, and stores them.
template <class T, Index Vectors>
LG_INLINE void finish(Block<T, block_rows, Vectors>& block, auto&& a, bool unit, Index height, T* x, Index down) {
  block.each([&](Vector<T>& value, Index i, Index v) LG_INLINE_LAMBDA {
    if (i >= height) return;
    LG_UNROLL(4)
    for (Index k = 0; k < i; ++k) value = minus_product(value, a(i, k), block.at[k][v]);
    if (!unit) value = Divisor<T>(a(i, i))(value);
    write_lanes<width<T>>(value, x + i * down + v * width<T>);
  });
}

// Forward substitution with the lower triangle of `a`, for the rows [top, a.rows) of one strip. Those above are solved.
template <class T, Index Vectors>
__attribute__((noinline)) void solve_strip(const Matrix<const T>& triangle, bool unit, Index top, T* x, Index down) {
  const Matrix<const T> a = triangle;
  for (Index i = top; i < a.rows; i += block_rows) {
    const Index height = std::min(block_rows, a.rows - i);
    Block<T, block_rows, Vectors> block;
    block.load(x + i * down, down, height);
    block.subtract(a.block(i, 0, height, i), x, down);
    T corner[block_rows][block_rows];
    LG_UNROLL(4)
    for (Index r = 0; r < block_rows; ++r) {
      LG_UNROLL(4)
      for (Index k = 0; k <= r; ++k) corner[r][k] = r < height ? conj_if(a.conjugated, a(i + r, i + k)) : T{};
    }
    finish(block, [&](Index r, Index k) LG_INLINE_LAMBDA { return corner[r][k]; }, unit, height, x + i * down, down);
  }
}

// The same for all columns of x from `left` on.
template <class T> void solve_rows(Matrix<const T> a, bool unit, Index top, Matrix<T> x, Index left) {
  each_strip<T>(left, x.cols, [&](Index j, auto vectors) LG_INLINE_LAMBDA {
    solve_strip<T, vectors>(a, unit, top, &x(0, j), x.down);
  });
}

// Solves with one triangle of a for padded rows. An upper triangle is a lower one that is read backwards.
template <class T> void substitute(Matrix<const T> a, bool lower, bool unit, Matrix<T> rows) {
  const Index n = a.rows;
  if (lower) return solve_rows(a, unit, 0, rows, 0);
  solve_rows<T>({&a(n - 1, n - 1), n, n, -a.down, -a.across, a.conjugated}, unit, 0,
                {&rows(n - 1, 0), n, rows.cols, -rows.down, 1}, 0);
}

// x = b, with solve(rows) applied to each part of its columns as padded rows.
template <class T, class F> void staged(Matrix<const T> b, Matrix<T> x, F solve) {
  // A part stays in the first-level cache.
  const Index strip = most_vectors<T> * width<T>, most = std::max<Index>(2, 16384 / sizeof(T) / x.rows / strip) * strip;
  for (Index left = 0; left < x.cols; left += most) {
    const Index right = std::min(left + most, x.cols);
    const Padded<T> part(b.col_range(left, right));
    solve(part.matrix), copy(part.matrix, x.col_range(left, right));
  }
}

template <class T> LG_INLINE void swap_rows(Matrix<T> padded, Index i, Index k) {
  for (Index j = 0; j < padded.cols; j += width<T>) {
    const Vector<T> first = read_lanes<width<T>>(&padded(i, j));
    write_lanes<width<T>>(read_lanes<width<T>>(&padded(k, j)), &padded(i, j));
    write_lanes<width<T>>(first, &padded(k, j));
  }
}

// The rows of U from i on, in the strip that holds their diagonal block. The status counts from i.
template <class T, Index Vectors> __attribute__((noinline)) Index factorise_strip(const Matrix<T>& given, Index i) {
  const Matrix<T> u = given;
  const Index height = std::min(block_rows, u.rows - i), left = i / width<T> * width<T>;
  Block<T, block_rows, Vectors> block;
  block.load(&u(i, left), u.down, height);
  block.subtract(Matrix<const T>(u).block(0, i, i, height).t().conj(), &u(0, left), u.down);
  block.store(&u(i, left), u.down, height);
  small::Tile<T, block_rows, block_rows, 3 * block_rows * block_rows> corner;
  const auto each_of_corner = [&](auto visit) LG_INLINE_LAMBDA {
    LG_EACH(decltype(corner), r, 0, block_rows, LG_EACH(decltype(corner), k, 0, r + 1, visit(r, k)));
  };
  each_of_corner([&](Index r, Index k) LG_INLINE_LAMBDA {
    corner(r, k) = r < height ? conj_if(true, u(i + k, i + r)) : splat<T>(r == k);
  });
  const Index status = unblocked::potrf(corner);
  finish(block, corner, false, height, &u(i, left), u.down);
  LG_EACH(decltype(corner), r, 0, block_rows, if (r < height) u(i + r, i + r) = corner(r, r));
  return status <= height ? status : 0;
}

// The upper triangle of u becomes the U of Uᴴ U.
template <class T> Index factorise_upper(Matrix<T> u) {
  Index status = 0;
  for (Index i = 0; i < u.rows; i += block_rows) {
    const Index left = i / width<T> * width<T>, vectors = next_strip<T>(u.cols - left);
    with_constant<most_vectors<T>>(vectors, [&](auto count) LG_INLINE_LAMBDA {
      if (const Index code = factorise_strip<T, count>(u, i); code && !status) status = i + code;
    });
    const Index end = std::min(i + block_rows, u.rows);
    solve_rows(Matrix<const T>(u).col_range(0, end).t().conj(), false, i, u, left + vectors * width<T>);
  }
  return status;
}

// Cholesky of the lower triangle, in place. The other triangle stays as it is.
template <class T> Index potrf(Matrix<T> a) {
  constexpr Index band = std::max<Index>(8, width<T>);
  const Index n = a.rows;
  const Padded<T> space(n, n);
  const Matrix<T> u = space.matrix;
  for (Index i = 0; i < n; i += band) {
    const Index height = std::min(band, n - i);
    copy(a.t().block(i, i, height, n - i), u.block(i, i, height, n - i));
  }
  const Index status = factorise_upper(u);
  for (Index i = 0; i < n; i += band) {
    const Index end = std::min(i + band, n);
    copy(u.t().block(i, 0, end - i, i), a.block(i, 0, end - i, i));
    for (Index r = i; r < end; ++r)
      for (Index j = i; j <= r; ++j) a(r, j) = u(j, r);
  }
  return status;
}

// The first of the largest elements in a column, which is seen a vector at a time.
template <class T> class PivotSearch {
  using Reals = Real<Vector<T>>;

 public:
  LG_INLINE void see(Vector<T> x, Index first) {
    const Reals size = magnitude(x);
    firsts_ = size > sizes_ ? splat<Places>(first) : firsts_;
    sizes_ = size > sizes_ ? size : sizes_;
  }

  // As in LAPACK, NaN is chosen only where it already stands.
  LG_INLINE Index row(Index diagonal, T there) const {
    const Reals most = over_lanes(sizes_, [](Reals a, Reals b) LG_INLINE_LAMBDA { return a > b ? a : b; });
    const Places rows = firsts_ + __builtin_convertvector(lane_numbers<T>(), Places);
    const Places first = over_lanes(sizes_ == most ? rows : splat<Places>(std::numeric_limits<int>::max()),
                                    [](Places a, Places b) LG_INLINE_LAMBDA { return a < b ? a : b; });
    return most[0] > magnitude(there) ? first[0] : diagonal;
  }

 private:
  using Places = decltype(Reals{} < Reals{});
  Reals sizes_{};
  Places firsts_{};
};

// LU of the columns that are the rows of `panel`, with vectors down them. They belong to the rows and columns of lu
// from k on. Each finished row goes there and leaves zeros behind, on which the vectors can run.
template <class T> Index factorise_panel(Matrix<T> panel, Matrix<T> lu, Index k, int* pivots) {
  constexpr Index W = width<T>;
  const Index cols = panel.rows, rows = panel.cols, steps = std::min(rows, cols), down = panel.down;
  Index status = 0;
  PivotSearch<T> search;
  for (Index i = 0; i < rows; i += W) search.see(read_lanes<W>(panel.data + i), i);
  for (Index c = 0; c < steps; ++c) {
    T *const column = panel.data + c * down, *const done = &lu(k + c, k);
    const Index row = std::exchange(search, {}).row(c, column[c]);
    pivots[k + c] = k + row + 1;
    swap_rows(lu, k + c, k + row);
    for (Index j = 0; j < cols; ++j) {
      T* const other = panel.data + j * down;
      done[j] = other[row], other[row] = other[c], other[c] = T{};
    }
    if (done[c] == T{} && !status) status = k + c + 1;
    const Divisor<T> over_pivot(done[c] == T{} ? splat<T>(1) : done[c]);
    for (Index i = (c + 1) / W * W; i < rows; i += W) {
      const Vector<T> factors = over_pivot(read_lanes<W>(column + i));
      write_lanes<W>(factors, column + i);
      for (Index j = c + 1; j < cols; ++j) {
        T* const other = panel.data + j * down + i;
        const Vector<T> rest = minus_product(read_lanes<W>(other), done[j], factors);
        write_lanes<W>(rest, other);
        if (j == c + 1) search.see(rest, i);
      }
    }
  }
  copy(panel.t().row_range(steps, rows), lu.block(k + steps, k, rows - steps, cols));
  return status;
}

// LU with partial pivoting, in Crout's order. Rows that are equal get the same operations, so they cancel exactly.
template <class T> Index getrf(Matrix<const T> a, Matrix<T> factors, int* pivots) {
  constexpr Index W = width<T>, most = std::max<Index>(8, W);
  const Padded<T> whole(a), space(most, a.rows);
  const Matrix<T> lu = whole.matrix;
  Index status = 0;
  for (Index k = 0; k < std::min(a.rows, a.cols); k += most) {
    const Index rows = a.rows - k, cols = std::min(most, a.cols - k);
    each_strip<T>(k, k + cols, [&](Index j, auto vectors) LG_INLINE_LAMBDA {
      if (k) subtract_strip<T, vectors>(lu.block(k, 0, rows, k), &lu(0, j), &lu(k, j), lu.down);
    });
    // The end of the space keeps its padding of zeros.
    const Matrix<T> panel = space.matrix.block(0, k, cols, rows);
    copy(lu.block(k, k, rows, cols).t(), panel);
    const Index code = factorise_panel(panel, lu, k, pivots);
    status = status ? status : code;
    solve_rows<T>(lu.row_range(0, std::min(k + cols, a.rows)), true, k, lu, k + cols);
  }
  copy(lu, factors);
  return status;
}

}  // namespace lg::medium
