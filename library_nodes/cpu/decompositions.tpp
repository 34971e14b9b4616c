// Qr, Eigh and Svd over a batch. A matrix goes through a column-major copy, which its routine uses up.
#pragma once

#include "primitives.tpp"

namespace lg {

namespace shared {

// An operand's matrix in a column-major workspace. That of an unwired operand is empty.
template <class T> class Staged {
 public:
  explicit Staged(Matrix<const T> like)
      : space_(like.rows * like.cols), matrix(space_.column_major(like.rows, like.cols)) {}
  void save(Matrix<T> to) const { copy(matrix, to); }

 private:
  Workspace<T> space_;

 public:
  const Matrix<T> matrix;
};

// Whether a column-major matrix, or its lower triangle, has no NaN or infinity.
template <class T> bool is_finite(Matrix<T> a, Part part = Part::all) {
  Real<T> zero = 0;
  for (Index j = 0; j < a.cols; ++j) {
    const T* const column = &a(0, j);
#pragma omp simd reduction(+ : zero)
    for (Index i = part == Part::lower ? j : 0; i < a.rows; ++i) zero += magnitude(column[i] - column[i]);
  }
  return zero == 0;
}

template <class... M> void spoil(M... matrices) { (fill(matrices, not_a_number<unblocked::Element<M>>()), ...); }

}  // namespace shared

// The largest sides for which lanes beat LAPACK on each matrix.
constexpr Index largest_decomposed_in_lanes = 48, largest_eigenvalues_in_lanes = 128;

template <class T>
void Primitives<T>::geqrf(In a, Out packed, Out tau) const
  requires Inexact<T>
{
  each_entry(packed, {}, 1.0 * a.first.rows * a.first.cols * tau.first.rows, [&](const Engine<T>& engine, auto at) {
    if (a.first.empty()) return 0;
    const shared::Staged<T> work(at(a)), factors(at(tau));
    copy(at(a), work.matrix);
    qr_decomposer(engine, a).geqrf(work.matrix, factors.matrix.data);
    return work.save(at(packed)), factors.save(at(tau)), 0;
  });
}

template <class T>
void Primitives<T>::qr(In a, Out q, Out r, bool vectors) const
  requires Inexact<T>
{
  vectors &= q.first.data != nullptr;
  const Index rows = a.first.rows, cols = a.first.cols, steps = std::min(rows, cols);
  if (in_lanes(largest_decomposed_in_lanes, {rows, cols}, [&](auto& group) {
        auto left = group.blank(q), right = group.blank(r);
        small::qr(group.load(a), left, right, vectors);
        group.store(left, q), group.store(right, r);
      }))
    return;
  each_entry(r, {}, 2.0 * rows * cols * steps, [&](const Engine<T>& engine, auto at) {
    const shared::Staged<T> work(at(a)), left(at(q));
    const Workspace<T> tau(steps);
    copy(at(a), work.matrix);
    if (steps == 0) shared::set_identity(left.matrix);
    else if (vectors) qr_decomposer(engine, a).qr(work.matrix, left.matrix);
    else qr_decomposer(engine, a).geqrf(work.matrix, tau.data());
    const Matrix<T> right = at(r);
    for_each_element(right, Part::all, [&](Index i, Index j) { right(i, j) = i <= j ? work.matrix(i, j) : T{}; });
    return left.save(at(q)), 0;
  });
}

template <class T>
void Primitives<T>::eigh(In a, Reals values, Out v, Ints status, bool upper, bool vectors) const
  requires Inexact<T>
{
  vectors &= v.first.data != nullptr;
  const Index n = a.first.rows;
  if (in_lanes(vectors ? largest_decomposed_in_lanes : largest_eigenvalues_in_lanes, {n}, [&](auto& group) {
        auto w = group.blank(values), code = group.blank(status);
        auto out = group.blank(v);
        small::eigh(group.load(a), w, out, code, upper, vectors);
        group.finish(w, values, code, status), group.store(out, v);
      }))
    return;
  each_entry(v, status, 4.0 * n * n * n, [&](const Engine<T>&, auto at) -> Index {
    if (n == 0) return 0;
    const shared::Staged<T> work(at(a));
    const shared::Staged<Real<T>> w(at(values));
    copy(at(a).t(upper).conj(upper), work.matrix);
    for (Index k = 0; k < n; ++k) work.matrix(k, k) = splat<T>(real(work.matrix(k, k)));
    // LAPACK's iterations may not end on NaN.
    const bool finite = shared::is_finite(work.matrix, Part::lower);
    const Index code = finite ? decomposer(a).eigh(work.matrix, w.matrix.data, at(v)) : 0;
    w.save(at(values));
    if (code || !finite) shared::spoil(at(values), at(v));
    return code;
  });
}

template <class T>
void Primitives<T>::svd(In a, Reals values, Out u, Out vh, Ints status, bool vectors) const
  requires Inexact<T>
{
  vectors &= u.first.data != nullptr;
  const Index rows = a.first.rows, cols = a.first.cols;
  if (in_lanes(largest_decomposed_in_lanes, {rows, cols}, [&](auto& group) {
        auto s = group.blank(values), code = group.blank(status);
        auto left = group.blank(u), right = group.blank(vh);
        small::svd(group.load(a), s, left, right, code, vectors);
        group.finish(s, values, code, status), group.store(left, u), group.store(right, vh);
      }))
    return;
  each_entry(u, status, 6.0 * rows * cols * std::min(rows, cols), [&](const Engine<T>&, auto at) -> Index {
    if (a.first.empty()) return shared::set_identity(at(u)), shared::set_identity(at(vh)), 0;
    const shared::Staged<T> work(at(a)), left(at(u)), right(at(vh));
    const shared::Staged<Real<T>> s(at(values));
    copy(at(a), work.matrix);
    const bool finite = shared::is_finite(work.matrix);
    const Index code = finite ? decomposer(a).svd(work.matrix, s.matrix.data, left.matrix, right.matrix) : 0;
    s.save(at(values)), left.save(at(u)), right.save(at(vh));
    if (code || !finite) shared::spoil(at(values), at(u), at(vh));
    return code;
  });
}

}  // namespace lg
