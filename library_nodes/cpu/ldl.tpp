// L D Lᴴ without pivoting, over a batch. Like the blocked Cholesky factorisation, it halves its matrix.
#pragma once

#include "decompositions.tpp"

namespace lg {

// Reads the upper triangle. It leaves U = D Lᴴ there, and L below the diagonal.
template <class T> void factorise_hermitian(const Engine<T>& engine, Matrix<T> a) {
  using In = Matrix<const T>;
  const Index n = a.rows, h = blocked::halve(n);
  if (n <= 16) {
    for (Index k = 0; k < n; ++k)
      for (Index i = k + 1; i < n; ++i) {
        const T multiplier = a(i, k) = Divisor<T>(a(k, k))(conj_if(true, a(k, i)));
        for (Index j = i; j < n; ++j) a(i, j) = minus_product(a(i, j), multiplier, a(k, j));
      }
    return;
  }
  const Matrix<T> corner = a.block(0, 0, h, h), rest = a.block(h, h, n - h, n - h);
  const Matrix<T> beside = a.block(0, h, h, n - h), below = a.block(h, 0, n - h, h);
  factorise_hermitian(engine, corner);
  engine.trsm(corner, true, true, beside);
  copy(In(beside).t().conj(), below);
  const Workspace<T> reciprocals(h);
  for (Index j = 0; j < h; ++j) reciprocals[j] = Divisor<T>(a(j, j))(splat<T>(1));
  share(below.rows, 1.0 * below.rows * h, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i)
      for (Index j = 0; j < h; ++j) below(i, j) = below(i, j) * reciprocals[j];
  });
  engine.gemm(splat<T>(-1), below, beside, splat<T>(1), rest, {.c = Part::upper});
  factorise_hermitian(engine, rest);
}

template <class T> void MatrixFunctions<T>::ldl(In a, Out lu) const {
  const Index n = a.first.rows;
  each_entry(lu, {}, 1.0 * n * n * n / 6, [&](const Engine<T>& engine, auto at) {
    return copy(at(a), at(lu)), factorise_hermitian(engine, at(lu)), 0;
  });
}

}  // namespace lg
