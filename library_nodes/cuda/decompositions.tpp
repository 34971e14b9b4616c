// Qr, Eigh and Svd over a batch: small matrices in a thread or a block each, and others in cuSOLVER.
#pragma once

#include "blocks.h"
#include "cusolver_spectra.h"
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

template <class T> void qr_in_blocks(Batch<T> a, Batch<T> tau, Batch<T> q) {
  block::each_entry(a.count, [=] __device__(Index e) { block::qr(a[e], tau[e], q[e]); });
}

// With `only_failed`, it leaves out the entries whose status is 0.
template <class T>
void svd_in_blocks(Batch<T> a, Batch<Real<T>> s, Batch<T> u, Batch<T> vh, int* statuses, bool only_failed) {
  block::each_entry(a.count, [=] __device__(Index e) {
    if (!only_failed || statuses[e] > 0) block::svd(a[e], s[e], u[e], vh[e].t(), statuses + e);
  });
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

template <class T> Index longest_side(const Stack<T>& a) { return std::max(a.first.rows, a.first.cols); }

// A thread's time grows with the cube of the side, so it takes many matrices to fill the card.
template <class T> bool Primitives<T>::is_for_threads(In a) const {
  const Index side = longest_side(a);
  return use_ == Use::automatic && side <= 16 && 16 * volume(batch_) >= side * side;
}

template <class T> bool Primitives<T>::is_for_blocks(In a) const {
  return longest_side(a) <= block::largest_side &&
         (use_ == Use::blocks || (use_ == Use::automatic && volume(batch_) > 1));
}

// Whether lingraph's own kernels have taken the QR factorisation. q may be unwired.
template <class T> bool Primitives<T>::factorise_here(In a, Batch<T> work, Batch<T> tau, Batch<T> q) const {
  if (is_for_threads(a)) return qr_in_threads(work, tau, q), true;
  if (is_for_blocks(a)) return qr_in_blocks(work, tau, q), true;
  return false;
}

template <class T> void Primitives<T>::geqrf(In a, Out packed, Out tau) const {
  if (all(a).empty()) return;
  const Statuses statuses(context_, batch_);
  const Measured<T> work(all(a), false, statuses);
  const Output<T> factors(all(tau));
  if (!factorise_here(a, work, factors.stored, {})) {
    scaled_geqrf(work, factors.stored, statuses.codes);
    spoil_unless_finite(statuses.sizes, Part::all, work.all());
    spoil_unless_finite(statuses.sizes, Part::all, factors.stored);
    judge(statuses, {});
  }
  copy(work.read(), all(packed)), factors.save();
}

template <class T> void Primitives<T>::qr(In a, Out q, Out r, bool) const {
  if (all(a).empty()) return set_identity(all(q)), copy_part(all(a), Part::upper, all(r));
  const Statuses statuses(context_, batch_);
  const Measured<T> work(all(a), false, statuses);
  const Dense<T> tau(work.count, std::min(a.first.rows, a.first.cols));
  if (!factorise_here(a, work, tau, all(q))) {
    scaled_geqrf(work, tau.all(), statuses.codes);
    judge(statuses, {});
    if (q.first.data) {
      const Output<T> basis(all(q));
      copy_part(work.read(), Part::lower, basis.stored);
      orgqr(basis.stored, tau.all(), statuses.codes);
      spoil_unless_finite(statuses.sizes, Part::all, basis.stored);
      basis.save();
      judge(statuses, {});
    }
    spoil_unless_finite(statuses.sizes, Part::upper, work.all());
  }
  copy_part(work.read(), Part::upper, all(r));
}

template <class T> void Primitives<T>::eigh(In a, Reals values, Out v, Ints status, bool upper, bool) const {
  const Statuses statuses(context_, batch_);
  if (!all(a).empty()) {
    const Measured<T> work(all(a).t(upper).conj(upper), true, statuses);
    if (is_for_threads(a)) {
      eigh_in_threads(work.all(), all(values), all(v), statuses.codes);
    } else {
      const Dense<Real<T>> w(work.count, a.first.rows);
      normalise(work.all(), statuses.sizes);
      const bool is_batched = work.count > 1 && a.first.rows <= 512;
      (is_batched ? syev_batched<T> : syevd<T>)(work.all(), w.all(), v.first.data, statuses.codes);
      restore(w.read(), statuses, true, all(values));
      restore(work.read(), statuses, false, all(v));
    }
  }
  judge(statuses, all(status));
}

// The SVD of tall, normalised matrices in column-major order, which are used up.
template <class T>
void Primitives<T>::decompose(In a, Batch<T> work, Batch<Real<T>> s, Batch<T> u, Batch<T> vh, int* statuses) const {
  if (use_ != Use::blocks && work.count > 1 && work.first.rows <= largest_for_gesvdj) {
    gesvdj_batched(work.read(), s, u, vh, statuses);
    // Jacobi's rotations may not converge on a matrix that is nearly singular.
    svd_in_blocks(work, s, u, vh, statuses, true);
  } else if (is_for_blocks(a)) {
    svd_in_blocks(work, s, u, vh, statuses, false);
  } else {
    const bool suits_polar = !u.empty() && work.first.cols >= 128;
    for (Index e = 0; e < work.count; ++e)
      if (!suits_polar || !gesvdp<T>(work[e], s[e].data, u[e], vh[e], statuses + e))
        gesvd(work[e], s[e].data, u[e], vh[e], statuses + e);
  }
}

template <class T> void Primitives<T>::svd(In a, Reals values, Out u, Out vh, Ints status, bool) const {
  const Statuses statuses(context_, batch_);
  // A wide matrix is decomposed as its transpose.
  const bool wide = a.first.rows < a.first.cols;
  const Batch<T> left = all(wide ? vh : u).t(wide), right = all(wide ? u : vh).t(wide);
  if (all(a).empty()) {
    set_identity(left), set_identity(right);
  } else if (const Measured<T> work(all(a).t(wide), false, statuses); is_for_threads(a)) {
    svd_in_threads(work.all(), all(values), left, right, statuses.codes);
  } else {
    const Dense<Real<T>> s(work.count, values.first.rows);
    const Dense<T> x(work.count, left.first.rows, left.first.cols), y(work.count, right.first.rows, right.first.cols);
    normalise(work.all(), statuses.sizes);
    decompose(a, work, s, x, y, statuses.codes);
    restore(s.read(), statuses, true, all(values));
    restore(x.read(), statuses, false, left);
    restore(y.read(), statuses, false, right);
  }
  judge(statuses, all(status));
}

}  // namespace lg::cuda
