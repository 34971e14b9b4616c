// Layouts, statuses, and what cuSOLVER lacks.
#pragma once

#include "cusolver.h"
#include "determinants.h"
#include "primitives.h"
#include "scaling.h"
#include "statuses.h"

namespace lg::cuda {

template <class T> template <class S> Batch<S> Products<T>::all(const Stack<S>& stack) const {
  return Batch<S>::of(stack, batch_);
}

template <class T>
void Products<T>::matmul(In a, In b, Out c, bool trans_a, bool trans_b, bool conj_a, bool conj_b, T alpha,
                         T beta) const {
  gemm(alpha, all(a).t(trans_a).conj(conj_a), all(b).t(trans_b).conj(conj_b), beta, all(c));
}

template <class T>
void Products<T>::matmul(In a, In b, In addend, Out c, bool trans_a, bool trans_b, bool conj_a, bool conj_b, T alpha,
                         T beta) const {
  copy(all(addend), all(c));
  matmul(a, b, c, trans_a, trans_b, conj_a, conj_b, alpha, beta);
}

// The zeros are multiplied too, because cuBLAS has no batched product that skips them.
template <class T>
void Products<T>::structured_matmul(In a, In b, Out c, bool trans_a, bool trans_b, bool conj_a, bool conj_b, T alpha,
                                    T beta, bool, bool, bool, bool, bool symmetric, bool hermitian) const {
  matmul(a, b, c, trans_a, trans_b, conj_a, conj_b, alpha, beta);
  if (symmetric) mirror(all(c), hermitian);
}

template <class T>
template <class... R>
void Primitives<T>::conclude(const Statuses& statuses, Ints status, Batch<R>... results) const {
  publish(context_, batch_, statuses.at(0), all(status));
  if (context_.checks != Cause::none) (spoil_failures(context_.checks, statuses.at(0), results), ...);
}

template <class T> void Primitives<T>::getrf(In a, Out lu, Ints pivots, Ints status) const {
  const Statuses statuses(volume(batch_));
  if (!all(lu).empty()) {
    const Output<T> out(all(lu));
    const Dense<int> swaps(statuses.count, pivots.first.rows);
    const Sizes sizes(all(a), false, out.stored);
    cuda::getrf(out.stored, swaps, statuses.at(0));
    spread_nan(sizes.first.data, Part::all, out.stored, statuses.at(0));
    out.save();
    copy_pivots(swaps.read(), lu.first.rows, all(pivots));  // what NaN makes of them is not documented
  }
  conclude(statuses, status, all(lu));
}

// A `b` that has no data stands for the identity.
template <class T>
void Primitives<T>::solve_with_lu(Batch<const T> lu, Batch<const T> b, Pivots pivots, Out x, Ints status, bool trans,
                                  bool test_diagonal) const {
  const Statuses statuses(lu.count);
  const Dense<int> swaps(lu.count, lu.first.rows);
  copy_pivots(all(pivots), lu.first.rows, swaps);
  if (!all(x).empty()) {
    // cuSOLVER conjugates only what it transposes.
    const bool adjoint = trans && lu.first.conjugated;
    const Input<T> factors(lu.conj(adjoint), false);
    const Output<T> out(all(x));
    b.is_wired() ? copy(b, out.stored) : set_identity(out.stored);
    cuda::getrs(factors.stored,
                adjoint ? CUBLAS_OP_C
                : trans ? CUBLAS_OP_T
                        : CUBLAS_OP_N,
                swaps, out.stored, statuses.at(0));
    out.save();
  }
  note_bad_pivots(all(pivots), swaps.read(), statuses.at(0));
  if (test_diagonal) note_zeros_on_diagonal(lu, statuses.at(0));
  conclude(statuses, status, all(x));
}

template <class T>
void Primitives<T>::getrs(In lu, In b, Pivots pivots, Out x, Ints status, bool trans, bool conjugate,
                          bool test_diagonal) const {
  solve_with_lu(all(lu).conj(conjugate), all(b), pivots, x, status, trans, test_diagonal);
}

template <class T> void Primitives<T>::getri(In lu, Pivots pivots, Out x, Ints status) const {
  solve_with_lu(all(lu), {}, pivots, x, status, false, true);
}

// Puts the lower triangle of `factor` over `a`. A diagonal that is not positive is a failure, whatever was said.
template <class T>
void finish_cholesky(Batch<const T> a, Batch<const T> factor, const Size* sizes, bool clean, Batch<T> out,
                     int* statuses) {
  along(a.count, a.first.rows, [=] __device__(Index e, Index k) {
    if (is_finite(sizes[e]) && !(real(factor[e](k, k)) > 0)) note(statuses + e, k + 1);
  });
  each_element(out, [=] __device__(Index e, Index i, Index j) {
    out[e](i, j) = i >= j ? factor[e](i, j) : clean ? T{} : a[e](i, j);
  });
  spread_nan(sizes, Part::lower, out, statuses);
}

template <class T> void Primitives<T>::potrf(In a, Out factor, Ints status, bool upper, bool clean) const {
  const Statuses statuses(volume(batch_));
  if (!all(a).empty()) {
    const Batch<const T> source = all(a).t(upper);
    const Measured<T> work(source, true);
    cuda::potrf(work.all(), statuses.at(0));
    finish_cholesky(source, work.read(), work.sizes(), clean, all(factor).t(upper), statuses.at(0));
  }
  conclude(statuses, status, all(factor));
}

template <class T>
void Primitives<T>::potrs(In factor, In b, Out x, Ints status, bool upper, bool test_diagonal) const {
  const Statuses statuses(volume(batch_));
  copy(all(b), all(x));
  if (!all(x).empty()) cuda::potrs(all(factor).t(upper).conj(upper), all(x), statuses.at(0));
  if (test_diagonal) note_zeros_on_diagonal(all(factor), statuses.at(0));
  conclude(statuses, status, all(x));
}

template <class T>
void Primitives<T>::trsm(In a, In b, Out x, Ints status, bool lower, bool unit, bool trans, bool conjugate,
                         bool right) const {
  const Statuses statuses(volume(batch_));
  const bool flipped = trans != right;
  copy(all(b), all(x));
  cuda::trsm(all(a).t(flipped).conj(conjugate), lower != flipped, unit, all(x).t(right));
  if (!unit) note_zeros_on_diagonal(all(a), statuses.at(0));
  conclude(statuses, status, all(x));
}

template <class T> void Primitives<T>::trtri(In a, Out x, Ints status, bool lower) const {
  set_identity(all(x));
  trsm(a, {x.first, x.strides}, x, status, lower, false, false, false, false);
}

template <class T> void Primitives<T>::nonzero(In diagonal, Out copied, Ints status) const {
  const Statuses statuses(volume(batch_));
  Batch<const T> column = all(diagonal);
  copy(column, all(copied));
  column.first.across = 0;
  note_zeros_on_diagonal(column, statuses.at(0));
  conclude(statuses, status, all(copied));
}

template <class T> void Primitives<T>::lu_slogdet(In lu, Pivots pivots, Out sign, Reals logarithm) const {
  determinants(all(lu), all(pivots), {}, all(sign), all(logarithm));
}

template <class T> void Primitives<T>::lu_det(In lu, Pivots pivots, Out det) const {
  determinants(all(lu), all(pivots), all(det), {}, {});
}

template <class T> void Primitives<T>::lu_adjugate(In lu, Pivots pivots, Out x) const {
  const Dense<int> swaps(volume(batch_), lu.first.rows);
  copy_pivots(all(pivots), lu.first.rows, swaps);
  adjugates(all(lu), swaps.read(), all(x));
}

template <class T> void Primitives<T>::eye_like(In, Out x) const { set_identity(all(x)); }

template <class T> void weighted_sum(T alpha, Batch<const T> a, T beta, Batch<const T> b, Batch<T> c) {
  each_element(c, [=] __device__(Index e, Index i, Index j) {
    const T first = alpha == splat<T>(1) ? a[e](i, j) : T(alpha * a[e](i, j));
    c[e](i, j) = beta == T{} ? first : plus_product(first, beta, b[e](i, j));
  });
}

template <class T> void Primitives<T>::geam(In a, In b, Out c, bool trans, T alpha, T beta) const {
  weighted_sum(alpha, all(a).t(trans), beta, all(b), all(c));
}

template <class T> void Primitives<T>::geam(In a, Out c, bool trans, T alpha, T beta) const {
  geam(a, {}, c, trans, alpha, beta);
}

template <class T> void Primitives<T>::syrk(In a, Out c, bool trans, bool conjugate) const {
  cuda::syrk(all(a).t(trans).conj(conjugate && trans), conjugate, all(c));
  mirror(all(c), conjugate);
}

template <class T> void Primitives<T>::transpose(In a, Out c, bool conjugate) const {
  cuda::geam(all(a).t().conj(conjugate), all(c));
}

}  // namespace lg::cuda
