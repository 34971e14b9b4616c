// The Schur form and the eigenvectors of general matrices, which only LAPACK has kernels for.
#pragma once

#include "../cpu/decompositions.tpp"
#include "decompositions.h"

namespace lg {

namespace scipy {

// Numbered as REGIONS in schur.py.
enum class Region { none, left, right, inside, outside };

template <Region Chosen> bool lies_in(std::complex<double> z) {
  if (Chosen == Region::left || Chosen == Region::right) return (z.real() < 0) == (Chosen == Region::left);
  return (std::abs(z) <= 1) == (Chosen == Region::inside);
}

// The function by which gees picks the eigenvalues that come first.
template <class T, Region Chosen> void* selector() {
  if constexpr (is_complex<T>)
    return reinterpret_cast<void*>(+[](const T* z) -> int { return lies_in<Chosen>({z->re, z->im}); });
  else return reinterpret_cast<void*>(+[](const T* re, const T* im) -> int { return lies_in<Chosen>({*re, *im}); });
}

template <class T> Index gees(Matrix<T> a, Matrix<T> z, Region first, int* count) {
  static Routine<T> routine{lapack, "gees"};
  void* const selectors[] = {nullptr, selector<T, Region::left>(), selector<T, Region::right>(),
                             selector<T, Region::inside>(), selector<T, Region::outside>()};
  const Index n = a.rows;
  const Workspace<T> values(n);
  const Workspace<Real<T>> reals(n);
  const Workspace<int> flags(n);
  return with_workspace(a, [&](T* work, Index size, int* status) {
    const auto call = [&](auto... rest) {
      routine('V', first == Region::none ? 'N' : 'S', selectors[int(first)], n, a.data, n, count, values.data(),
              rest..., flags.data(), status);
    };
    if constexpr (is_complex<T>) call(z.data, n, work, size, reals.data());
    else call(reals.data(), z.data, n, work, size);
  });
}

// `v` is empty if only the values are wanted.
template <class T> Index geev(Matrix<T> a, Matrix<Complex<Real<T>>> w, Matrix<Complex<Real<T>>> v) {
  static Routine<T> routine{lapack, "geev"};
  const Index n = a.rows;
  const Workspace<T> values(n), space(v.rows * v.cols);
  const Workspace<Real<T>> reals(2 * n);
  // geev's own scaling of very large and very small matrices gives wrong values in some builds.
  const Real<T> size = unblocked::normalise(a);
  const Index code = with_workspace(a, [&](T* work, Index size, int* status) {
    const auto call = [&](auto... rest) {
      routine('N', v.empty() ? 'N' : 'V', n, a.data, n, values.data(), rest..., status);
    };
    if constexpr (is_complex<T>) call(space.data(), n, space.data(), n, work, size, reals.data());
    else call(reals.data(), space.data(), n, space.data(), n, work, size);
  });
  const Matrix<T> packed = space.column_major(v.rows, v.cols);
  for (Index j = 0; j < n && !code; ++j) {
    if constexpr (is_complex<T>) {
      w(j, 0) = unblocked::times_real(values[j], size);
      for (Index i = 0; i < v.rows; ++i) v(i, j) = packed(i, j);
    } else {  // a conjugate pair has its real and its imaginary part in two columns
      w(j, 0) = {values[j] * size, reals[j] * size};
      const Index first = j - (reals[j] < 0);
      for (Index i = 0; i < v.rows; ++i)
        v(i, j) = {packed(i, first), reals[j] == 0 ? 0 : reals[j] < 0 ? -packed(i, j) : packed(i, j + 1)};
    }
  }
  return code;
}

// The powers of 2 by which a similarity evens out the rows and columns of a matrix of these sizes.
template <class R, class F> void balance(Index n, R* scales, F size_at) {
  static Routine<R> gebal{lapack, "gebal"};
  const Workspace<R> space(n * n);
  const Matrix<R> sizes = space.column_major(n, n);
  int low, high, status;
  unblocked::tabulate(sizes, size_at);
  if (n && shared::is_finite(sizes)) gebal('S', n, sizes.data, n, &low, &high, scales, &status);
  else std::fill_n(scales, n, R(1));
}

}  // namespace scipy

template <class T> void MatrixFunctions<T>::balance(In a, Out scales) const {
  const Index n = a.first.rows;
  each_entry(scales, {}, 20.0 * n * n, [&](const Engine<T>&, auto at) -> Index {
    const Workspace<Real<T>> found(n);
    const Matrix<const T> m = at(a);
    scipy::balance(n, found.data(), [&](Index i, Index j) { return magnitude(m(i, j)) + (i == j); });
    return unblocked::tabulate(at(scales), [&](Index i, Index) { return splat<T>(found[i]); }), 0;
  });
}

template <class T> void MatrixFunctions<T>::schur(In a, Out t, Out z, Ints count, Ints status, Index first) const {
  const Index n = a.first.rows;
  each_entry(t, status, 50.0 * n * n * (8 + n), [&](const Engine<T>&, auto at) -> Index {
    const shared::Staged<T> form(at(a)), basis(at(a));
    copy(at(a), form.matrix);
    const bool finite = shared::is_finite(form.matrix);
    int selected = 0;
    const Index code = n && finite ? scipy::gees(form.matrix, basis.matrix, scipy::Region(first), &selected) : 0;
    if (count.first.data) *at(count).data = selected;
    if (code || !finite) shared::spoil(form.matrix, basis.matrix);
    return form.save(at(t)), basis.save(at(z)), code;
  });
}

template <class T> void MatrixFunctions<T>::eig(In a, Complexes values, Complexes v, Ints status, bool vectors) const {
  vectors &= v.first.data != nullptr;
  const Index n = a.first.rows;
  each_entry({}, status, 50.0 * n * n * (8 + n), [&](const Engine<T>&, auto at) -> Index {
    const shared::Staged<T> work(at(a));
    copy(at(a), work.matrix);
    const bool finite = shared::is_finite(work.matrix);
    const Index code = n && finite ? scipy::geev(work.matrix, at(values), vectors ? at(v) : decltype(at(v)){}) : 0;
    if (code || !finite) shared::spoil(at(values), at(v));
    return code;
  });
}

}  // namespace lg
