// The operations on one large matrix that a CPU back end supplies. All else is built on them.
#pragma once

#include <algorithm>
#include <utility>

#include "../common/matrix.h"

namespace lg {

// The parts of a product's factors that may be other than zero, and the part of it that is wanted.
struct Parts {
  Part a = Part::all, b = Part::all, c = Part::all;

  Parts t() const { return {transposed(b), transposed(a), transposed(c)}; }
  // The terms, of `count`, that may be other than zero in the rows and columns of a block of c.
  std::pair<Index, Index> terms(Index top, Index bottom, Index left, Index right, Index count) const {
    const Index begin = std::max(a == Part::upper ? top : 0, b == Part::lower ? left : 0);
    const Index end = std::min({a == Part::lower ? bottom : count, b == Part::upper ? right : count, count});
    return {std::min(begin, end), end};
  }
};

// Each method overwrites `a`, which is column-major, dense and not empty. So are q, u and vh, unless they have no data.
template <class T> struct Decomposer {
  virtual void geqrf(Matrix<T> a, T* tau) const = 0;
  virtual void qr(Matrix<T> a, Matrix<T> q) const = 0;
  // eigh and svd take a finite matrix, and return a status.
  virtual Index eigh(Matrix<T> a, Real<T>* values, Matrix<T> v) const = 0;
  virtual Index svd(Matrix<T> a, Real<T>* values, Matrix<T> u, Matrix<T> vh) const = 0;
};

template <class T> struct Engine {
  using In = Matrix<const T>;
  using Out = Matrix<T>;

  // The engine to use for `count` matrices that each take `work`.
  virtual const Engine& choose(Index count, double work) const { return *this; }
  // Whether small matrices are left to lingraph's own loops.
  virtual bool is_pure() const = 0;
  // Whether calls that each take `work` gain from running on several threads at once.
  virtual bool runs_side_by_side(double work) const = 0;

  // The one for a matrix of so many elements. Integers have none.
  virtual const Decomposer<T>* decomposer(Index area) const = 0;

  // c = alpha a b + beta c. With beta 0, c is not read.
  virtual void gemm(T alpha, In a, In b, T beta, Out c) const = 0;
  // The same where zeros can be skipped. It may write more of c than is wanted.
  virtual void gemm(T alpha, In a, In b, T beta, Out c, Parts parts) const = 0;
  // The lower triangle of c = a aᵀ, or of a aᴴ.
  virtual void syrk(In a, bool hermitian, Out c) const = 0;
  // x = a⁻¹ x, for one triangle of a.
  virtual void trsm(In a, bool lower, bool unit, Out x) const = 0;
  // getrf and potrf return LAPACK's status. lu may be the same matrix as a.
  virtual Index getrf(In a, Out lu, int* pivots) const = 0;
  virtual Index potrf_lower(Out a) const = 0;
};

template <class T> const Engine<T>& pure();
template <class T> const Engine<T>& lapack();
template <class T> const Engine<T>& automatic();

// The cycles that `count` multiply-adds take at full speed.
template <class T> constexpr double multiply_adds(double count) {
  return count * (is_complex<T> ? 4 : 1) / (2 * host_lanes<T>);
}

}  // namespace lg
