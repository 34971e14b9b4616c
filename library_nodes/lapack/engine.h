// The library engine. A row-major matrix is the transpose of a column-major one, so most layouts
// cost a flag and no copy.
#pragma once

#include "../cpu/engine.h"
#include "../pure/blocked.h"
#include "decompositions.h"

namespace lg::scipy {

template <class T> Index leading(Matrix<T> a) { return std::max<Index>(1, a.cols == 1 ? a.rows : a.across); }

// An input as BLAS reads it: a column-major matrix and a letter that says what to do with it.
template <class T> class Input {
 public:
  explicit Input(Matrix<const T> a) : space_(readable(a) ? 0 : a.rows * a.cols) {
    if (space_.data()) copy(a, space_.column_major(a.rows, a.cols)), a = space_.column_major(a.rows, a.cols);
    letter = a.conjugated ? 'C' : a.column_major() ? 'N' : 'T';
    stored = a.t(letter != 'N');
  }
  static bool readable(Matrix<const T> a) { return a.row_major() || (a.column_major() && !a.conjugated); }

  Matrix<const T> stored;
  char letter;

 private:
  Workspace<T> space_;
};

template <class T> struct LibraryEngine : Engine<T> {
  using In = Matrix<const T>;
  using Out = Matrix<T>;

  bool is_pure() const override { return false; }
  // Smaller calls queue for OpenBLAS's lock on its buffers, and larger ones start its own threads.
  bool runs_side_by_side(double work) const override {
    return work > multiply_adds<T>(12 * 12 * 12) && work < multiply_adds<T>(64 * 64 * 64);
  }

  const Decomposer<T>* decomposer(Index) const override {
    static constexpr LibraryDecomposer<T> own;
    return &own;
  }

  void gemm(T alpha, In a, In b, T beta, Out c) const override {
    if (c.empty()) return;
    // With alpha 0, BLAS doesn't read a or b, and NaN in them would not spread.
    if (a.cols == 0 || alpha == T{}) return pure<T>().gemm(alpha, a, b, beta, c);
    if (c.cols > 1 && (c.rows == 1 || (c.row_major() && !c.column_major())))
      return gemm(alpha, b.t(), a.t(), beta, c.t());
    make_way_for_library(multiply_adds<T>(1.0 * c.rows * c.cols * a.cols));
    const Input<T> left(a);
    if (c.cols == 1 && c.down > 0 && b.down > 0 && !b.conjugated) {
      if (beta == T{}) fill(c, T{});  // some libraries multiply by beta even then, which keeps NaN
      return gemv_(left.letter, left.stored.rows, left.stored.cols, alpha, left.stored.data, leading(left.stored),
                   b.data, b.down, beta, c.data, c.down);
    }
    const Input<T> right(b);
    in_column_major_unless(c.column_major(), c, [&](Out out) {
      gemm_(left.letter, right.letter, out.rows, out.cols, a.cols, alpha, left.stored.data, leading(left.stored),
            right.stored.data, leading(right.stored), beta, out.data, leading(out));
      return 0;
    });
  }

  // Multiplies in blocks, each of which takes only the terms that count for it.
  void gemm(T alpha, In a, In b, T beta, Out c, Parts parts) const override {
    const Index side = std::max<Index>(96, std::min(c.rows, c.cols) / 128 * 16);
    const Index height = parts.a != Part::all || parts.c != Part::all ? side : c.rows;
    const Index width = parts.b != Part::all && (parts.c == Part::all || parts.a == Part::all) ? side : c.cols;
    for (Index top = 0; top < c.rows; top += height) {
      const Index bottom = std::min(top + height, c.rows), last = parts.c == Part::lower ? bottom : c.cols;
      for (Index left = 0; left < last; left += width) {
        const Index right = std::min(left + width, last);
        const auto [begin, end] = parts.terms(top, bottom, left, right, a.cols);
        gemm(alpha, a.block(top, begin, bottom - top, end - begin), b.block(begin, left, end - begin, right - left),
             beta, c.block(top, left, bottom - top, right - left));
      }
    }
  }

  void syrk(In a, bool hermitian, Out c) const override {
    make_way_for_library(multiply_adds<T>(0.5 * c.rows * c.cols * a.cols));
    hermitian &= is_complex<T>;
    const bool flip = c.row_major();
    a = a.conj(flip && hermitian);
    // herk computes S Sᴴ or Sᴴ S of a stored matrix S. The conjugate of either is mended afterwards.
    const bool mend = a.conjugated != (hermitian && a.row_major() && !a.column_major());
    const Input<T> factor(a.conj(a.conjugated));
    in_column_major_unless(flip || c.column_major(), c.t(flip), [&](Out out) {
      const auto call = [&](auto& routine, char letter, auto one) {
        routine(flip ? 'U' : 'L', factor.letter == 'N' ? 'N' : letter, out.rows, a.cols, one, factor.stored.data,
                leading(factor.stored), decltype(one){}, out.data, leading(out));
      };
      if (hermitian) call(herk_, 'C', Real<T>(1));
      else call(syrk_, 'T', splat<T>(1));
      return 0;
    });
    if (mend) conjugate(c, Part::lower);
  }

  void trsm(In a, bool lower, bool unit, Out x) const override {
    if (x.empty()) return;
    make_way_for_library(multiply_adds<T>(0.5 * a.rows * a.rows * x.cols));
    // A row-major x is solved for from the right: xᵀ aᵀ = bᵀ.
    const bool right = x.cols > 1 && x.row_major() && !x.column_major();
    a = a.t(right), lower ^= right;
    // BLAS can't conjugate without transposing, but conj(a) x = b is a conj(x) = conj(b).
    const bool mend = a.conjugated && !a.row_major();
    const Input<T> factor(a.conj(mend));
    const char uplo = lower == (factor.letter == 'N') ? 'L' : 'U', diagonal = unit ? 'U' : 'N';
    if (mend) conjugate(x);
    in_column_major_unless(right || x.column_major(), x.t(right), [&](Out out) {
      if (x.cols == 1)
        trsv_(uplo, factor.letter, diagonal, a.rows, factor.stored.data, leading(factor.stored), out.data, 1);
      else
        trsm_(right ? 'R' : 'L', uplo, factor.letter, diagonal, out.rows, out.cols, splat<T>(1), factor.stored.data,
              leading(factor.stored), out.data, leading(out));
      return 0;
    });
    if (mend) conjugate(x);
  }

  Index getrf(In a, Out lu, int* pivots) const override {
    make_way_for_library(multiply_adds<T>(1.0 * a.rows * a.cols * a.cols));
    const Workspace<T> space(lu.column_major() ? 0 : a.rows * a.cols);
    const Out factors = lu.column_major() ? lu : space.column_major(a.rows, a.cols);
    int status = 0;
    copy(a, factors);
    getrf_(a.rows, a.cols, factors.data, leading(factors), pivots, &status);
    copy(factors, lu);
    return status;
  }

  Index potrf_lower(Out a) const override {
    make_way_for_library(multiply_adds<T>(1.0 * a.rows * a.rows * a.rows));
    const bool flip = a.row_major();
    return in_column_major_unless(flip || a.column_major(), a.t(flip), [&](Out out) {
      int status = 0;
      potrf_(flip ? 'U' : 'L', out.rows, out.data, leading(out), &status);
      return status;
    });
  }

 private:
  static void conjugate(Out a, Part part = Part::all) {
    for_each_element(a, part, [=](Index i, Index j) { a(i, j) = conj_if(true, a(i, j)); });
  }

  static inline Routine<T> gemm_{blas, "gemm"}, gemv_{blas, "gemv"}, syrk_{blas, "syrk"}, herk_{blas, "herk"};
  static inline Routine<T> trsm_{blas, "trsm"}, trsv_{blas, "trsv"}, getrf_{lapack, "getrf"}, potrf_{lapack, "potrf"};
};

}  // namespace lg::scipy

// BLAS has no integer routines.
template <class T> const lg::Engine<T>& lg::lapack() {
  if constexpr (Inexact<T>) {
    static constexpr scipy::LibraryEngine<T> engine;
    return engine;
  } else {
    return pure<T>();
  }
}
