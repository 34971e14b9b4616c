// Matrix products in blocks: a panel of b stays in the second-level cache, a few rows of a in
// the first, and a tile of c in registers.
#pragma once

#include "../cpu/engine.h"
#include "copy.h"
#include "medium_product.h"
#include "pairwise.h"
#include "unblocked.h"

namespace lg::blocked {

template <class T> class Product {
 public:
  // c = alpha a b + beta c, in one part of c.
  static void run(T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c, Parts parts = {}) {
    if (c.empty()) return;
    if (c.cols > 1 && (c.rows == 1 || std::abs(c.down) < std::abs(c.across)))
      Product(alpha, b.t(), a.t(), beta, c.t(), parts.t()).dispatch();
    else Product(alpha, a, b, beta, c, parts).dispatch();
  }

 private:
  static constexpr Index W = host_lanes<T>;
  static constexpr Index tile_rows = (vector_bytes == 64 ? 8 : 6) / (is_complex<T> ? 2 : 1);
  static constexpr Index tile_vectors = is_complex<T> && vector_bytes < 64 ? 1 : 2, tile_cols = tile_vectors * W;
  static constexpr Index most_depth = 384, thin = 48;
  using Vector = Lanes<T, W>;

  Product(T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c, Parts parts)
      : alpha_(alpha), beta_(beta), a_(a), b_(b), c_(c), part_(parts.c), parts_(parts) {}

  template <class E> LG_INLINE static void update(E& c, T alpha, E sum, T beta) {
    if (!(alpha == splat<T>(1))) sum = alpha * sum;
    c = beta == T{} ? sum : beta == splat<T>(1) ? E(sum + c) : plus_product(sum, beta, c);
  }

  void dispatch() const {
    const double terms = double(c_.rows) * c_.cols * a_.cols;
    if (terms <= 128) return by_dots();
    if constexpr (std::is_floating_point_v<T>)
      if (c_.rows <= 4 && c_.cols <= 4 && a_.cols <= 256 && parts_.a == Part::all && parts_.b == Part::all)
        return c_.cols == 1 ? by_registers<1>() : by_registers<4>();
    if (c_.cols == 1) return by_vector();
    if constexpr (Inexact<T>) {
      // Packing splits complex numbers into their parts once for all rows, which pays sooner.
      if (a_.cols <= most_depth && a_.cols * c_.cols * sizeof(T) <= 128 << 10 && !(is_complex<T> && c_.rows > 32))
        return medium::multiply(alpha_, a_, b_, beta_, c_, parts_);
      if (a_.cols > most_depth && a_.cols <= 1 << 20 && std::max(c_.rows, c_.cols) <= thin) return by_depth();
    }
    if (a_.cols > 8192) return by_halves();
    if constexpr (Inexact<T>)
      if (c_.rows <= 16 && b_.across == 1 && !b_.conjugated && c_.cols >= 2 * W && part_ == Part::all)
        return by_streams();
    const double work = multiply_adds<T>(terms) / (part_ == Part::all ? 1 : 2);
    const Index threads = threads_for(work), panels = pieces_of(c_.cols, tuning().panel / sizeof(T));
    // Every band packs its own panel of b, so rows are split only where threads lack panels.
    const Index bands = threads == 1 ? 1 : std::min(pieces_of(c_.rows, 8 * tile_rows), threads * pieces_of(4, panels));
    const Index band = pieces_of(pieces_of(c_.rows, bands), tile_rows) * tile_rows;
    const Index width = pieces_of(pieces_of(c_.cols, panels), tile_cols) * tile_cols;
    share(panels * bands, work, [&](Index first, Index last) {
      for (Index task = first; task < last; ++task) {
        const Index i = task % bands * band, j = task / bands * width;
        by_tiles(i, std::min(i + band, c_.rows), j, std::min(j + width, c_.cols));
      }
    });
  }

  // Adding panel after panel of a very long product would lose accuracy.
  void by_halves() const {
    const Index half = a_.cols / 2;
    const Workspace<T> space(c_.rows * c_.cols);
    const Matrix<T> second = space.column_major(c_.cols, c_.rows).t(), c = c_;
    Product(alpha_, a_.col_range(0, half), b_.row_range(0, half), beta_, c, {.c = part_}).dispatch();
    Product(alpha_, a_.col_range(half, a_.cols), b_.row_range(half, a_.cols), T{}, second, {.c = part_}).dispatch();
    for_each_element(c, part_, [=](Index i, Index j) { c(i, j) = c(i, j) + second(i, j); });
  }

  // A small result of many terms. Threads share the terms, in a way that doesn't depend on their number.
  void by_depth() const {
    constexpr Index step = 128;
    const Index steps = pieces_of(a_.cols, step), splits = std::clamp<Index>(steps / 16, 1, 64);
    const Index area = c_.rows * c_.cols;
    const Workspace<T> space(splits * area);
    const auto partial = [&](Index split) { return Matrix<T>{&space[split * area], c_.rows, c_.cols, c_.cols, 1}; };
    const double work = multiply_adds<T>(1.0 * area * a_.cols) + 0.5 * a_.cols * (c_.rows + c_.cols);
    std::fill_n(space.data(), splits * area, T{});
    share(splits, work, [&](Index first, Index last) {
      for (Index split = first; split < last; ++split)
        for (Index k = steps * split / splits * step; k < steps * (split + 1) / splits * step; k += step) {
          const Index end = std::min(k + step, a_.cols);
          medium::multiply(splat<T>(1), a_.col_range(k, end), b_.row_range(k, end), splat<T>(1), partial(split),
                           {.c = part_});
        }
    });
    for (Index half = 1; half < splits; half *= 2)
      for (Index split = 0; split + half < splits; split += 2 * half)
        for (Index k = split * area; k < (split + 1) * area; ++k) space[k] = space[k] + space[k + half * area];
    for_each_element(c_, part_, [&](Index i, Index j) { update(c_(i, j), alpha_, partial(0)(i, j), beta_); });
  }

  // A few rows times a large b, which is read once and where it lies, a few of its rows at a time.
  void by_streams() const {
    constexpr Index step = 16, unit = 4 * W;
    const double work = multiply_adds<T>(1.0 * c_.rows * c_.cols * a_.cols) + 0.5 * a_.cols * c_.cols;
    const Index units = std::max<Index>(c_.cols / unit, 1);
    const Index panels = std::min(units, std::max<Index>(threads_for(work), pieces_of(c_.cols, 1024)));
    share(panels, work, [&](Index first, Index last) {
      for (Index panel = first; panel < last; ++panel) {
        const Index left = units * panel / panels * unit;
        const Index right = panel + 1 == panels ? c_.cols : units * (panel + 1) / panels * unit;
        const medium::Padded<T> sums(c_.rows, right - left);
        for (Index k = 0; k < a_.cols; k += step) {
          const Index end = std::min(k + step, a_.cols);
          const Matrix<const T> a = a_.col_range(k, end), b = b_.block(k, left, end - k, right - left);
          medium::each_strip<T>(0, b.cols, [&](Index j, auto vectors) LG_INLINE_LAMBDA {
            for (Index row = end; row < std::min(end + step, a_.cols); ++row)
              for (Index at = 0; at < vectors * W; at += 64 / sizeof(T))
                __builtin_prefetch(&b_(row, left + j) + at, 0, 2);
            medium::multiply_strip<T, vectors>(splat<T>(1), a, b, splat<T>(k > 0), sums.matrix, {}, 0, c_.rows, j);
          });
        }
        const Matrix<T> c = c_.col_range(left, right);
        for_each_element(c, Part::all, [&](Index i, Index j) { update(c(i, j), alpha_, sums.matrix(i, j), beta_); });
      }
    });
  }

  void by_dots() const {
    for (Index i = 0; i < c_.rows; ++i)
      for (Index j = 0; j < c_.cols; ++j)
        if (holds(part_, i, j))
          update(c_(i, j), alpha_, unblocked::dot(a_, a_.conjugated, b_, b_.conjugated, i, j), beta_);
  }

  // A result of at most 4×4 would fill a corner of a tile, and packing for it would take most of the time.
  template <Index Cols> void by_registers() const {
    const Matrix<const T> a = a_, b = b_;
    Lanes<T, 4> sums[Cols] = {};
    Index rows[4], cols[Cols];
    for (Index i = 0; i < 4; ++i) rows[i] = std::min(i, a.rows - 1) * a.down;
    for (Index j = 0; j < Cols; ++j) cols[j] = std::min(j, b.cols - 1) * b.across;
    const auto add_terms = [&](auto column_at) LG_INLINE_LAMBDA {
      for (Index k = 0; k < a.cols; ++k) {
        const Lanes<T, 4> column = column_at(&a(0, k));
#pragma GCC unroll 4
        for (Index j = 0; j < Cols; ++j) sums[j] = plus_product(sums[j], column, (&b(k, 0))[cols[j]]);
      }
    };
    if (a.rows == 4 && a.down == 1) add_terms([](const T* x) LG_INLINE_LAMBDA { return read_lanes<4>(x); });
    else
      add_terms([&](const T* x)
                    LG_INLINE_LAMBDA { return Lanes<T, 4>{x[rows[0]], x[rows[1]], x[rows[2]], x[rows[3]]}; });
    for (Index j = 0; j < c_.cols; ++j)
      for (Index i = 0; i < c_.rows; ++i)
        if (holds(part_, i, j)) update(c_(i, j), alpha_, T(sums[j][i]), beta_);
  }

  void by_vector() const {
    constexpr Index strip = pairwise::strip<T>;
    const auto add = [](T x, T y) { return T(x + y); };
    const Matrix<const T> a = a_;
    // conj(a) b = conj(a conj(b)), which leaves the long loops free of flags.
    const Matrix<const T> vector = b_.conj(a.conjugated);
    const Workspace<T> space(vector.down == 1 && !vector.conjugated ? 0 : a.cols);
    if (space.data()) copy(vector, space.column_major(a.cols, 1));
    const T* x = space.data() ? space.data() : vector.data;
    share(pieces_of(a.rows, 64), 0.25 * a.rows * a.cols, [&](Index first, Index last) {
      for (Index top = first * 64, bottom = std::min(last * 64, a.rows); top < bottom; top += strip) {
        const Index height = std::min(strip, bottom - top);
        T sums[strip];
        if (const T* block = &a(top, 0); a.down == 1 && a.rows > 1) {
          pairwise::rows(
              add, [=](Index k, Index i) { return T(block[k * a.across + i] * x[k]); }, 0, a.cols, height, sums);
        } else {
          Index i = 0;
          if (a.across == 1 && a.cols <= 256 * W)
            for (; i + 4 <= height; i += 4, block += 4 * a.down) four_dots(block, a.down, x, a.cols, sums + i);
          for (; i < height; ++i, block += a.down)
            sums[i] = a.across == 1
                          ? pairwise::line<T>(
                                add, [=](Index k) { return T(block[k] * x[k]); }, 0, a.cols)
                          : pairwise::line<T>(add, [=](Index k) { return T(block[k * a.across] * x[k]); }, 0, a.cols);
        }
        for (Index i = 0; i < height; ++i) update(c_(top + i, 0), alpha_, conj_if(a.conjugated, sums[i]), beta_);
      }
    });
  }

  // Four rows at once share their loads of x, and keep more of memory in flight.
  static void four_dots(const T* rows, Index down, const T* x, Index length, T* out) {
    Vector sums[4] = {};
    Index k = 0;
    for (; k + W <= length; k += W) {
#pragma GCC unroll 4
      for (Index i = 0; i < 4; ++i)
        sums[i] = plus_product(sums[i], read_lanes<W>(rows + i * down + k), read_lanes<W>(x + k));
    }
#pragma GCC unroll 4
    for (Index i = 0; i < 4; ++i) {
      T parts[W];
      write_lanes<W>(sums[i], parts);
      out[i] = pairwise::halving<W>([](T a, T b) { return T(a + b); }, parts);
      for (Index j = k; j < length; ++j) out[i] = plus_product(out[i], rows[i * down + j], x[j]);
    }
  }

  void by_tiles(Index top, Index bottom, Index left, Index right) const {
    if (part_ == Part::lower) top = std::max(top, left);
    if (part_ == Part::upper) bottom = std::min(bottom, right);
    if (top >= bottom || left >= right) return;
    const Index step = pieces_of(a_.cols, pieces_of(a_.cols, tuning().depth));
    const Index vectors = pieces_of(right - left, tile_cols) * tile_vectors * step;
    Vector few[256];
    const Workspace<Vector> many(vectors > 256 ? vectors : 0);
    Vector* const panel = many.data() ? many.data() : few;
    for (Index k = 0; k < a_.cols; k += step) {
      const Index length = std::min(step, a_.cols - k);
      // The terms of this step that count for a block, from k on. The first step has to apply beta regardless.
      const auto terms = [&](Index i, Index i_end, Index j, Index j_end) {
        const auto [begin, end] = parts_.terms(i, i_end, j, j_end, a_.cols);
        return std::pair{std::clamp<Index>(begin - k, 0, length), std::clamp<Index>(end - k, 0, length)};
      };
      if (const auto [begin, end] = terms(top, bottom, left, right); k && begin == end) continue;
      // In the order in which b lies in memory.
      for (Index row = 0, rows = b_.across == 1 && length > 32 ? 4 : length; row < length; row += rows)
        for (Index j = left; j < right; j += tile_cols)
          pack(b_.block(k + row, j, std::min(rows, length - row), std::min(tile_cols, right - j)),
               &panel[(j - left) / W * length + row * tile_vectors]);
      for (Index i = top; i < bottom; i += tile_rows) {
        T rows[tile_rows * most_depth];
        const Index height = std::min(tile_rows, bottom - i);
        if (const auto [begin, end] = terms(i, i + height, left, right); k && begin == end) continue;
        const Matrix<const T> a = whole_tile(a_.block(i, k, height, length), rows);
        for (Index j = left; j < right; j += tile_cols) {
          const Index width = std::min(tile_cols, right - j);
          const bool below = holds(part_, i + height - 1, j), above = holds(part_, i, j + width - 1);
          const auto [begin, end] = terms(i, i + height, j, j + width);
          if ((!below && !above) || (k && begin == end)) continue;
          const auto multiply = width <= W ? &Product::multiply_tile<1> : &Product::multiply_tile<tile_vectors>;
          (this->*multiply)(a.col_range(begin, end), &panel[(j - left) / W * length + begin * tile_vectors],
                            k ? splat<T>(1) : beta_, c_.block(i, j, height, width), below && above ? Part::all : part_,
                            i - j);
        }
      }
    }
  }

  // Lays the rows of b out as vectors, one after another, padded with zeros.
  static void pack(Matrix<const T> b, Vector* to) {
    auto* reals = reinterpret_cast<Real<T>*>(to);
    const bool whole_vectors = b.across == 1 && b.cols % W == 0;
    if (!whole_vectors && b.cols < tile_cols) std::memset(reals, 0, b.rows * tile_cols * sizeof(T));
    if (whole_vectors) {
      for (Index k = 0; k < b.rows; ++k, to += tile_vectors) {
        to[0] = conj_if(b.conjugated, read_lanes<W>(&b(k, 0)));
        if (b.cols > W) to[tile_vectors - 1] = conj_if(b.conjugated, read_lanes<W>(&b(k, W)));
      }
    } else if constexpr (is_complex<T>) {
      for (Index k = 0; k < b.rows; ++k)
        for (Index j = 0; j < b.cols; ++j) {
          Real<T>* slot = reals + 2 * (k * tile_cols + j) - j % W;
          const T value = conj_if(b.conjugated, b(k, j));
          slot[0] = value.re, slot[W] = value.im;
        }
    } else {
      copying::block(b, Matrix<T>{reals, b.rows, b.cols, tile_cols, 1});
    }
  }

  // `a` itself where the tile's loop can read it in place, or else a padded copy.
  LG_INLINE static Matrix<const T> whole_tile(Matrix<const T> a, T* space) {
    if (a.rows == tile_rows && a.across == 1 && !a.conjugated) return a;
    const Matrix<T> packed{space, tile_rows, a.cols, 1, tile_rows};
    if (a.across == 1 && !a.conjugated) {
      const Matrix<T> by_rows{space, tile_rows, a.cols, a.cols, 1};
      for (Index i = 0; i < a.rows; ++i) std::memcpy(&by_rows(i, 0), &a(i, 0), a.cols * sizeof(T));
      std::memset(&by_rows(a.rows, 0), 0, (tile_rows - a.rows) * a.cols * sizeof(T));
      return by_rows;
    }
    if (a.rows == tile_rows && a.down == 1 && !a.conjugated) {
      for (Index k = 0; k < a.cols; ++k) std::memcpy(&packed(0, k), &a(0, k), tile_rows * sizeof(T));
    } else {
      for (Index k = 0; k < a.cols; ++k)
        for (Index i = 0; i < tile_rows; ++i) packed(i, k) = i < a.rows ? conj_if(a.conjugated, a(i, k)) : T{};
    }
    return packed;
  }

  template <Index Vectors, class F> LG_INLINE static void each_vector(F visit) {
#pragma GCC unroll 8
    for (Index i = 0; i < tile_rows; ++i) {
#pragma GCC unroll 2
      for (Index v = 0; v < Vectors; ++v) visit(i, v);
    }
  }

  // The tile is Vectors wide. Its corner is `offset` below the diagonal that bounds `part`.
  template <Index Vectors>
  __attribute__((noinline)) void multiply_tile(const Matrix<const T>& a, const Vector* b, T beta,
                                               const Matrix<T>& target, Part part, Index offset) const {
    const Matrix<T> c = target;
    for (Index i = 0; i < c.rows; ++i)
      for (Index j : {Index(0), c.cols / 2, c.cols - 1}) __builtin_prefetch(&c(i, j), 1);
    Vector sums[tile_rows][Vectors];
    each_vector<Vectors>([&](Index i, Index v) LG_INLINE_LAMBDA { sums[i][v] = Vector{}; });
    const T* column = a.data;
    for (Index k = 0; k < a.cols; ++k, b += tile_vectors, column += a.across) {
      each_vector<Vectors>([&](Index i, Index v)
                               LG_INLINE_LAMBDA { sums[i][v] = plus_product(sums[i][v], column[i * a.down], b[v]); });
    }
    const T alpha = alpha_;
    const auto add_to = [&](T* row, Vector sum) LG_INLINE_LAMBDA {
      Vector value = beta == T{} ? Vector{} : read_lanes<W>(row);
      update(value, alpha, sum, beta);
      write_lanes<W>(value, row);
    };
    if (part == Part::all && c.rows == tile_rows && c.cols == Vectors * W && c.across == 1) {
      each_vector<Vectors>([&](Index i, Index v) LG_INLINE_LAMBDA { add_to(c.data + i * c.down + v * W, sums[i][v]); });
      return;
    }
    Vector spilled[tile_rows][Vectors];
    each_vector<Vectors>([&](Index i, Index v) LG_INLINE_LAMBDA { spilled[i][v] = sums[i][v]; });
    for (Index i = 0; i < c.rows; ++i) {
      const Index begin = part == Part::upper ? std::max<Index>(0, i + offset) : 0;
      const Index end = part == Part::lower ? std::min(c.cols, i + offset + 1) : c.cols;
      T row[Vectors * W];
      for (Index v = 0; v < Vectors; ++v) write_lanes<W>(spilled[i][v], row + v * W);
      T* const out = &c(i, 0);
      if (c.across != 1) {
        for (Index j = begin; j < end; ++j) update(c(i, j), alpha, row[j], beta);
      } else if (beta == T{} && alpha == splat<T>(1)) {
        if (begin < end) std::memcpy(out + begin, row + begin, (end - begin) * sizeof(T));
      } else {
#pragma omp simd
        for (Index j = begin; j < end; ++j) update(out[j], alpha, row[j], beta);
      }
    }
  }

  T alpha_, beta_;
  Matrix<const T> a_, b_;
  Matrix<T> c_;
  Part part_;
  Parts parts_;
};

}  // namespace lg::blocked
