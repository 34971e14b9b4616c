// Determinants and adjugates from LU factors.
#pragma once

#include "cublas.h"
#include "statuses.h"

namespace lg::cuda {

// Writes those of the results that are wired.
template <class T>
void determinants(Batch<const T> lu, Batch<const int> pivots, Batch<T> values, Batch<T> signs,
                  Batch<Real<T>> logarithms) {
  // Gather the diagonals first: one thread walks each, and in place it would miss the cache at every step.
  const Dense<T> gathered(lu.count, lu.first.rows);
  const Batch<T> diagonals = gathered;
  along(lu.count, lu.first.rows, [=] __device__(Index e, Index k) { diagonals[e](k, 0) = lu[e](k, k); });
  parallel(lu.count, [=] __device__(Index e) {
    const Matrix<T> diagonal = diagonals[e];
    const Matrix<const int> swaps = pivots[e];
    unblocked::Determinant<T> determinant;
    for (Index k = 0; k < diagonal.rows; ++k) determinant.multiply(diagonal(k, 0), swaps(k, 0) != k + 1);
    if (values.first.data) *values[e].data = determinant.value();
    if (signs.first.data) *signs[e].data = determinant.sign(), *logarithms[e].data = determinant.logarithm();
  });
}

// det U⁻¹ L⁻¹ P. Where the determinant is zero or out of range, its first two factors are found without division.
template <class T> void adjugates(Batch<const T> lu, Batch<const int> pivots, Batch<T> x) {
  const Dense<T> found(lu.count, 1);
  const Batch<T> dets = found;
  const Real<T> least = std::numeric_limits<Real<T>>::min(), most = std::numeric_limits<Real<T>>::max();
  determinants<T>(lu, pivots, dets, {}, {});
  set_identity(x);
  trsm(lu.t(), true, false, x.t());
  along(x.count, x.first.rows, [=] __device__(Index e, Index i) {
    const Matrix<const T> factors = lu[e];
    const Matrix<T> out = x[e];
    if (const T det = *dets[e].data; magnitude(det) >= least && magnitude(det) <= most) {
      for (Index j = 0; j < out.cols; ++j) out(i, j) = det * out(i, j);
    } else {
      T before = unblocked::permutation_sign<T>(pivots[e]);
      for (Index k = 0; k < i; ++k) before = before * factors(k, k);
      unblocked::adjugate_row(factors, i, before, out);
    }
  });
  trsm(lu.t(), false, true, x.t());
  along(x.count, x.first.rows,
        [=] __device__(Index e, Index i) { unblocked::permute(pivots[e], true, x[e].row_range(i, i + 1).t()); });
}

}  // namespace lg::cuda
