// Qr, Eigh and Svd over a batch: many small matrices one in each thread, and others in cuSOLVER.
#pragma once

#include "../pure/bidiagonal.h"
#include "primitives.tpp"

namespace lg::cuda {

template <class T> void qr_in_threads(Batch<T> a, Batch<T> tau, Batch<T> q) {
  parallel(a.count, [=] __device__(Index e) {
    const Matrix<T> factors = tau[e];
    if (q.first.data) unblocked::qr(a[e], q[e]);
    else unblocked::geqrf(a[e], [&](Index k, T factor) { factors(k, 0) = factor; });
  });
}

template <class T> void eigh_in_threads(Batch<T> a, Batch<Real<T>> w, Batch<T> v, int* statuses) {
  parallel(a.count, [=] __device__(Index e) { statuses[e] = unblocked::eigh(a[e], w[e], v[e], v.first.data); });
}

template <class T> void svd_in_threads(Batch<T> a, Batch<Real<T>> s, Batch<T> u, Batch<T> vh, int* statuses) {
  parallel(a.count, [=] __device__(Index e) { statuses[e] = unblocked::svd(a[e], s[e], u[e], vh[e], u.first.data); });
}

// The part of `from` that is in `part`, and zeros in the rest of `to`.
template <class T> void copy_part(Batch<const T> from, Part part, Batch<T> to) {
  each_element(to, [=] __device__(Index e, Index i, Index j) {
    to[e](i, j) = holds(part, i, j) && j < from.first.cols ? from[e](i, j) : T{};
  });
}

// cuSOLVER promises nothing about squares that overflow or vanish, nor about NaN, so it is given neither.
template <class T> void scaled_geqrf(const Dense<T>& a, Batch<T> tau, int* statuses) {
  const ColumnScales<T> scales(a);
  geqrf(a.all(), tau, statuses);
  restore_columns(scales.sizes(), a.all());
}

// A thread's time grows with the cube of the side, while cuSOLVER's grows with the count.
template <class T> bool Primitives<T>::is_for_threads(In a) const {
  const Index side = std::max(a.first.rows, a.first.cols);
  return use_ == Use::automatic && side <= 64 && 16 * volume(batch_) >= side * side;
}

template <class T> void Primitives<T>::geqrf(In a, Out packed, Out tau) const {
  if (all(a).empty()) return;
  const Statuses statuses(volume(batch_));
  const Measured<T> work(all(a), false);
  const Output<T> factors(all(tau));
  if (is_for_threads(a)) {
    qr_in_threads(work.all(), factors.stored, {});
  } else {
    scaled_geqrf(work, factors.stored, statuses.at(0));
    spoil_unless_finite(work.sizes(), Part::all, work.all());
    spoil_unless_finite(work.sizes(), Part::all, factors.stored);
  }
  copy(work.read(), all(packed)), factors.save();
  conclude(statuses, {});
}

template <class T> void Primitives<T>::qr(In a, Out q, Out r, bool) const {
  if (all(a).empty()) return set_identity(all(q)), copy_part(all(a), Part::upper, all(r));
  const Index count = volume(batch_), rows = a.first.rows, cols = a.first.cols;
  const Statuses factorising(count);
  const Measured<T> work(all(a), false);
  const Dense<T> tau(count, std::min(rows, cols));
  if (is_for_threads(a)) {
    qr_in_threads(work.all(), tau.all(), all(q));
  } else {
    scaled_geqrf(work, tau.all(), factorising.at(0));
    if (q.first.data) {
      const Statuses forming(count);
      const Output<T> basis(all(q));
      copy_part(work.read(), Part::lower, basis.stored);
      orgqr(basis.stored, tau.all(), forming.at(0));
      spoil_unless_finite(work.sizes(), Part::all, basis.stored);
      basis.save();
      conclude(forming, {});
    }
    spoil_unless_finite(work.sizes(), Part::upper, work.all());
  }
  copy_part(work.read(), Part::upper, all(r));
  conclude(factorising, {});
}

template <class T> void Primitives<T>::eigh(In a, Reals values, Out v, Ints status, bool upper, bool) const {
  const Statuses statuses(volume(batch_));
  if (!all(a).empty()) {
    const Measured<T> work(all(a).t(upper).conj(upper), true);
    if (is_for_threads(a)) {
      eigh_in_threads(work.all(), all(values), all(v), statuses.at(0));
    } else {
      const Dense<Real<T>> w(work.count, a.first.rows);
      normalise(work.all(), work.sizes());
      syevd(work.all(), w.all(), v.first.data, statuses.at(0));
      restore(w.read(), work.sizes(), statuses.at(0), true, all(values));
      restore(work.read(), work.sizes(), statuses.at(0), false, all(v));
    }
  }
  conclude(statuses, status, all(values));
}

template <class T> void Primitives<T>::svd(In a, Reals values, Out u, Out vh, Ints status, bool) const {
  const Statuses statuses(volume(batch_));
  // A wide matrix is decomposed as its transpose.
  const bool wide = a.first.rows < a.first.cols;
  const Batch<T> left = all(wide ? vh : u).t(wide), right = all(wide ? u : vh).t(wide);
  if (all(a).empty()) {
    set_identity(left), set_identity(right);
  } else if (const Measured<T> work(all(a).t(wide), false); is_for_threads(a)) {
    svd_in_threads(work.all(), all(values), left, right, statuses.at(0));
  } else {
    const Dense<Real<T>> s(work.count, values.first.rows);
    const Dense<T> x(work.count, left.first.rows, left.first.cols), y(work.count, right.first.rows, right.first.cols);
    normalise(work.all(), work.sizes());
    gesvd(work.all(), s.all(), x.all(), y.all(), statuses.at(0));
    restore(s.read(), work.sizes(), statuses.at(0), true, all(values));
    restore(x.read(), work.sizes(), statuses.at(0), false, left);
    restore(y.read(), work.sizes(), statuses.at(0), false, right);
  }
  conclude(statuses, status, all(values));
}

}  // namespace lg::cuda
