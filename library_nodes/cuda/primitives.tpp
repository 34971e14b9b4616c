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

// What NaN makes of the library's pivots is not documented, so they are mended on their way to `pivots`.
template <class T>
void judge_lu(const Statuses& statuses, Batch<int> status, Batch<T> lu, Batch<int> found, Batch<int> pivots) {
  judge(statuses, status, found.first.rows, [=] __device__(Index e, Index k) {
    pivots[e](k, 0) = mended(found[e](k, 0), k, lu.first.rows);
    return lu[e](k, k) == T{} ? int(k + 1) : 0;
  });
}

template <class T> void Primitives<T>::getrf(In a, Out lu, Ints pivots, Ints status) const {
  const Statuses statuses(context_, batch_);
  if (all(lu).empty()) return judge(statuses, all(status));
  const Output<T> out(all(lu));
  const Dense<int> swaps(volume(batch_), pivots.first.rows);
  measuring(all(a), false, out.stored, statuses.sizes).run();
  cuda::getrf(out.stored, swaps, statuses.codes);
  judge_lu(statuses, all(status), out.stored, swaps, all(pivots));
  deliver(statuses, out.stored.read(), all(lu));
}

template <class T> void Primitives<T>::solve(In a, In b, Out x) const {
  if (all(a).empty()) return;
  const Index count = volume(batch_), n = a.first.rows;
  const Statuses statuses(context_, batch_);
  const Dense<T> lu(count, n, n), work(count, n, x.first.cols);
  const Dense<int> swaps(count, n), refusals(count, 1);
  (measuring(all(a), false, lu.all(), statuses.sizes) + copying(all(b), work.all())).run();
  cuda::getrf(lu.all(), swaps, statuses.codes);
  judge_lu(statuses, {}, lu.all(), swaps, swaps);
  // These statuses only repeat the one that the call returns.
  if (!work.empty()) cuda::getrs(lu.read(), CUBLAS_OP_N, swaps, work.all(), refusals.first.data);
  deliver(statuses, work.read(), all(x));
}

template <class T>
void judge_factors(const Statuses& statuses, Batch<int> status, Batch<const T> lu, Batch<const int> pivots,
                   bool test_diagonal) {
  judge(statuses, status, lu.first.rows, [=] __device__(Index e, Index k) {
    if (const int pivot = pivots[e](k, 0); pivot != mended(pivot, k, lu.first.rows)) return int(bad_pivots);
    return test_diagonal && lu[e](k, k) == T{} ? int(k + 1) : 0;
  });
}

// A `b` that has no data stands for the identity.
template <class T>
void Primitives<T>::solve_with_lu(Batch<const T> lu, Batch<const T> b, Pivots pivots, Out x, Ints status, bool trans,
                                  bool test_diagonal) const {
  const Statuses statuses(context_, batch_);
  const Output<T> out(all(x));
  if (!all(x).empty()) {
    // cuSOLVER conjugates only what it transposes.
    const bool adjoint = trans && lu.first.conjugated;
    const Input<T> factors(lu.conj(adjoint), false);
    const Dense<int> swaps(lu.count, lu.first.rows);
    (copying(b, out.stored) + mending(all(pivots), lu.first.rows, swaps)).run();
    const auto operation = adjoint ? CUBLAS_OP_C : trans ? CUBLAS_OP_T : CUBLAS_OP_N;
    cuda::getrs(factors.stored, operation, swaps, out.stored, statuses.codes);
  }
  judge_factors(statuses, all(status), lu, all(pivots), test_diagonal);
  deliver(statuses, out.stored.read(), all(x));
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
void finish_cholesky(const Statuses& statuses, Batch<int> status, Batch<const T> a, Batch<const T> factor, bool clean,
                     Batch<T> out) {
  const Findings found = statuses;
  judge(statuses, status, a.first.rows, [=] __device__(Index e, Index k) {
    return is_finite(found.sizes[e]) && !(real(factor[e](k, k)) > 0) ? int(k + 1) : 0;
  });
  each_element(out, [=] __device__(Index e, Index i, Index j) {
    const bool is_spoilt = found.has_failed(e) || (i >= j && found.has_nan(e));
    out[e](i, j) = is_spoilt ? not_a_number<T>() : i >= j ? factor[e](i, j) : clean ? T{} : a[e](i, j);
  });
}

template <class T> void Primitives<T>::potrf(In a, Out factor, Ints status, bool upper, bool clean) const {
  const Statuses statuses(context_, batch_);
  if (all(a).empty()) return judge(statuses, all(status));
  const Batch<const T> source = all(a).t(upper);
  const Measured<T> work(source, true, statuses);
  cuda::potrf(work.all(), statuses.codes);
  finish_cholesky(statuses, all(status), source, work.read(), clean, all(factor).t(upper));
}

template <class T>
void Primitives<T>::potrs(In factor, In b, Out x, Ints status, bool upper, bool test_diagonal) const {
  const Statuses statuses(context_, batch_);
  const Output<T> out(all(x));
  copy(all(b), out.stored);
  if (!all(x).empty()) cuda::potrs(all(factor).t(upper).conj(upper), out.stored, statuses.codes);
  judge_diagonal(statuses, all(status), all(factor), test_diagonal);
  deliver(statuses, out.stored.read(), all(x));
}

template <class T>
void Primitives<T>::trsm(In a, In b, Out x, Ints status, bool lower, bool unit, bool trans, bool conjugate,
                         bool right) const {
  const Statuses statuses(context_, batch_);
  const bool flipped = trans != right;
  copy(all(b), all(x));
  cuda::trsm(all(a).t(flipped).conj(conjugate), lower != flipped, unit, all(x).t(right));
  judge_diagonal(statuses, all(status), all(a), !unit);
  if (!unit && context_.checks != Cause::none) deliver(statuses, all(x).read(), all(x));
}

template <class T> void Primitives<T>::trtri(In a, Out x, Ints status, bool lower) const {
  trsm(a, {}, x, status, lower, false, false, false, false);
}

template <class T> void Primitives<T>::nonzero(In diagonal, Out copied, Ints status) const {
  const Statuses statuses(context_, batch_);
  Batch<const T> column = all(diagonal);
  column.first.across = 0;
  judge_diagonal(statuses, all(status), column, true);
  deliver(statuses, all(diagonal), all(copied));
}

template <class T> void Primitives<T>::lu_slogdet(In lu, Pivots pivots, Out sign, Reals logarithm) const {
  determinants(all(lu), all(pivots), {}, all(sign), all(logarithm));
}

template <class T> void Primitives<T>::lu_det(In lu, Pivots pivots, Out det) const {
  determinants(all(lu), all(pivots), all(det), {}, {});
}

template <class T> void Primitives<T>::lu_adjugate(In lu, Pivots pivots, Out x) const {
  const Dense<int> swaps(volume(batch_), lu.first.rows);
  mending(all(pivots), lu.first.rows, swaps).run();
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
