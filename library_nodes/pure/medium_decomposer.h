// QR, eigenvalues and singular values of one matrix: the algorithms for lanes, with vectors along the matrix instead.
#pragma once

#include "../cpu/engine.h"
#include "bidiagonal.h"
#include "pairwise.h"
#include "registers.h"

namespace lg::medium {

// A padded matrix or its transpose, which reflects and rotates its columns with vectors.
template <class T> struct Vectorised : Matrix<T> {
  static constexpr Index W = width<T>;
  using Matrix<T>::rows, Matrix<T>::cols, Matrix<T>::down, Matrix<T>::across, Matrix<T>::data;

  Vectorised t() const { return {Matrix<T>::t()}; }

  // As unblocked::reflect, where `below` is the reflector's part under its 1.
  __attribute__((noinline)) void reflect(Matrix<const T> below, T tau, Index first) const {
    const Index top = rows - below.rows - 1;
    const Padded<T> space(1, rows);
    T* const v = space.matrix.data;
    std::fill_n(v + top / W * W, top % W, T{});
    v[top] = splat<T>(1);
    for (Index i = 0; i < below.rows; ++i) v[top + 1 + i] = conj_if(below.conjugated, below(i, 0));
    if (across == 1)
      each_strip<T>(first / W * W, cols, [&](Index j, auto count) { reflect_strip<count>(v, top, tau, j, first); });
    else
      for (Index j = first; j < cols; j += 4)
        with_constant<4>(cols - j, [&](auto count) { reflect_columns<count>(v, top, tau, j); });
  }

  // As unblocked::fold_column, for a column-major matrix.
  __attribute__((noinline)) Real<T> fold(Index first, Index k, auto op, auto term) const {
    const T* const column = data + k * across;
    return pairwise::line<Real<T>>(op, [=](Index i) LG_INLINE_LAMBDA { return term(column[i]); }, first, rows);
  }

  // As unblocked::rotate_columns, for a column-major matrix.
  LG_INLINE void rotate(Index j, Real<T> cosine, Real<T> sine) const {
    Real<T>*x = reinterpret_cast<Real<T>*>(data + j * across), *y = reinterpret_cast<Real<T>*>(data + (j + 1) * across);
    for (Index i = 0; i < rows * (is_complex<T> ? 2 : 1); i += W) {
      const auto first = read_lanes<W>(x + i), second = read_lanes<W>(y + i);
      write_lanes<W>(minus_product(first * cosine, sine, second), x + i);
      write_lanes<W>(plus_product(second * cosine, sine, first), y + i);
    }
  }

 private:
  template <Index Vectors> LG_INLINE void reflect_strip(const T* v, Index top, T tau, Index left, Index first) const {
    const Matrix<T> x = *this;
    Block<T, 1, Vectors> sums;
    sums.each([](Vector<T>& sum, Index, Index) LG_INLINE_LAMBDA { sum = Vector<T>{}; });
    sums.add(Matrix<const T>{v + top, 1, x.rows - top, 0, 1}.conj(), &x(top, left), x.down);
    sums.each([&](Vector<T>& sum, Index, Index k) LG_INLINE_LAMBDA {
      sum = select(lane_numbers<T>() >= Real<T>(first - left - k * W), tau * sum, Vector<T>{});
    });
    for (Index i = top; i < x.rows; ++i)
      sums.each([&, factor = v[i]](Vector<T>& sum, Index, Index k) LG_INLINE_LAMBDA {
        T* const at = x.data + i * x.down + left + k * W;
        write_lanes<W>(minus_product(read_lanes<W>(at), factor, sum), at);
      });
  }

  template <Index Count> LG_INLINE void reflect_columns(const T* v, Index top, T tau, Index left) const {
    const Matrix<T> x = this->col_range(left, left + Count);
    Block<T, Count, 1> sums;
    const auto walk = [&](auto visit) LG_INLINE_LAMBDA {
      for (Index i = top / W * W; i < x.rows; i += W)
        sums.each([&, part = read_lanes<W>(v + i)](Vector<T>& sum, Index j, Index)
                      LG_INLINE_LAMBDA { visit(sum, part, x.data + j * x.across + i); });
    };
    sums.each([](Vector<T>& sum, Index, Index) LG_INLINE_LAMBDA { sum = Vector<T>{}; });
    walk([](Vector<T>& sum, Vector<T> part, T* at)
             LG_INLINE_LAMBDA { sum = plus_product(sum, conj_if(true, part), read_lanes<W>(at)); });
    sums.each([&](Vector<T>& sum, Index, Index) LG_INLINE_LAMBDA { sum = tau * total(sum); });
    walk([](Vector<T>& sum, Vector<T> part, T* at)
             LG_INLINE_LAMBDA { write_lanes<W>(minus_product(read_lanes<W>(at), part, sum), at); });
  }

  template <class V> LG_INLINE static V total(V x) {
    if constexpr (is_complex<V>) return {total(x.re), total(x.im)};
    else return over_lanes(x, [](V a, V b) LG_INLINE_LAMBDA { return a + b; });
  }
};

// It has no blocks, so beyond the cache its eigh and svd are there to need no library, and not for speed.
template <class T> struct Decomposer : lg::Decomposer<T> {
  using Out = Matrix<T>;

  void geqrf(Out a, T* tau) const override {
    const Padded<T> work(a);
    unblocked::geqrf(Vectorised<T>{work.matrix}, [=](Index k, T factor) { tau[k] = factor; });
    copy(work.matrix, a);
  }

  void qr(Out a, Out q) const override {
    const Padded<T> work(a), basis(q.rows, q.cols);
    unblocked::qr(Vectorised<T>{work.matrix}, Vectorised<T>{basis.matrix});
    copy(work.matrix, a), copy(basis.matrix, q);
  }

  Index eigh(Out a, Real<T>* values, Out v) const override {
    const Padded<T> work(a), basis(v.cols, v.rows);
    const Index status =
        unblocked::eigh(Vectorised<T>{work.matrix}, column(values, a.rows), Vectorised<T>{basis.matrix.t()}, v.data);
    return copy(basis.matrix.t(), v), status;
  }

  Index svd(Out a, Real<T>* values, Out u, Out vh) const override {
    if (a.rows < a.cols) return svd(a.t(), values, vh.t(), u.t());
    const Padded<T> work(a.t()), left(u.cols, u.rows), right(vh.rows, vh.cols);
    const Index status = unblocked::tall_svd(Vectorised<T>{work.matrix.t()}, column(values, a.cols),
                                             Vectorised<T>{left.matrix.t()}, Vectorised<T>{right.matrix.t()}, u.data);
    return copy(left.matrix.t(), u), copy(right.matrix, vh), status;
  }

 private:
  static Matrix<Real<T>> column(Real<T>* values, Index count) { return {values, count, 1, 1, 1}; }
};

}  // namespace lg::medium
