// LU, Cholesky and QR over a batch of column-major matrices, none of them empty.
// Each function writes one status for each entry.
#pragma once

#include "cublas.h"

namespace lg::cuda {

// A routine may ask for none, and still refuse a null pointer.
template <class T> struct Workspace : Buffer<T> {
  explicit Workspace(Index size) : Buffer<T>(std::max<Index>(size, 1)) {
    if (size < 0) throw Abandon{Cause::invalid, "a workspace is beyond the 32-bit integers of cuSOLVER"};
  }
};

template <class T> void getrf(Batch<T> a, const Dense<int>& pivots, int* statuses) {
  const Index m = a.first.rows, n = a.first.cols;
  if (m == n && is_for_batched_routine(a.count, n)) {
    const Addresses as(a);
    return in_pieces(a.count, [&](Index e, Index count) {
      LG_CUBLAS(getrfBatched, n, as.data() + e, leading(a), pivots[e].data, statuses + e, count);
    });
  }
  int size = 0;
  LG_CUSOLVER(getrf_bufferSize, m, n, a.first.data, leading(a), &size);
  const Workspace<T> work(size);
  for (Index e = 0; e < a.count; ++e)
    LG_CUSOLVER(getrf, m, n, a[e].data, leading(a), work.data(), pivots[e].data, statuses + e);
}

template <class T>
void getrs(Batch<const T> lu, cublasOperation_t op, const Dense<int>& pivots, Batch<T> x, int* statuses) {
  const Index n = x.first.rows, k = x.first.cols;
  if (is_for_batched_routine(x.count, n)) {
    const Addresses lus(lu);
    const Addresses xs(x);
    return in_pieces(x.count, [&](Index e, Index count) {
      int refused = 0;  // unlike the others, this status is on the host
      LG_CUBLAS(getrsBatched, op, n, k, lus.data() + e, leading(lu), pivots[e].data, xs.data() + e, leading(x),
                &refused, count);
      if (refused) check(CUBLAS_STATUS_INVALID_VALUE, "getrsBatched");
    });
  }
  for (Index e = 0; e < x.count; ++e)
    LG_CUSOLVER(getrs, op, n, k, lu[e].data, leading(lu), pivots[e].data, x[e].data, leading(x), statuses + e);
}

// Factorises the lower triangle in place. The upper one is destroyed.
template <class T> void potrf(Batch<T> a, int* statuses) {
  const Index n = a.first.rows;
  if (is_for_batched_routine(a.count, n)) {
    const Addresses as(a);
    return in_pieces(a.count, [&](Index e, Index count) {
      LG_CUSOLVER(potrfBatched, CUBLAS_FILL_MODE_LOWER, n, as.data() + e, leading(a), statuses + e, count);
    });
  }
  int size = 0;
  LG_CUSOLVER(potrf_bufferSize, CUBLAS_FILL_MODE_LOWER, n, a.first.data, leading(a), &size);
  const Workspace<T> work(size);
  for (Index e = 0; e < a.count; ++e)
    LG_CUSOLVER(potrf, CUBLAS_FILL_MODE_LOWER, n, a[e].data, leading(a), work.data(), size, statuses + e);
}

// Here the factor may have any layout.
template <class T> void potrs(Batch<const T> lower, Batch<T> x, int* statuses) {
  // potrsBatched takes only one right-hand side, and the batched solves take any layout.
  if (x.count > 1) return trsm(lower, true, false, x), trsm(lower.t().conj(), false, false, x);
  // Lᴴ is the upper factor.
  const bool upper = lower.first.row_major() && lower.first.conjugated == is_complex<T>;
  const Input<T> factor(lower.t(upper).conj(upper), false);
  LG_CUSOLVER(potrs, upper ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER, x.first.rows, x.first.cols,
              factor.stored.first.data, leading(factor.stored), x.first.data, leading(x), statuses);
}

template <class T> void geqrf(Batch<T> a, Batch<T> tau, int* statuses) {
  const Index m = a.first.rows, n = a.first.cols;
  int size = 0;
  LG_CUSOLVER(geqrf_bufferSize, m, n, a.first.data, leading(a), &size);
  const Workspace<T> work(size);
  for (Index e = 0; e < a.count; ++e)
    LG_CUSOLVER(geqrf, m, n, a[e].data, leading(a), tau[e].data, work.data(), size, statuses + e);
}

// q starts with geqrf's reflectors in its first columns.
template <class T> void orgqr(Batch<T> q, Batch<T> tau, int* statuses) {
  const Index m = q.first.rows, n = q.first.cols, k = tau.first.rows;
  int size = 0;
  LG_CUSOLVER_AS(orgqr_bufferSize, ungqr_bufferSize, m, n, k, q.first.data, leading(q), tau.first.data, &size);
  const Workspace<T> work(size);
  for (Index e = 0; e < q.count; ++e)
    LG_CUSOLVER_AS(orgqr, ungqr, m, n, k, q[e].data, leading(q), tau[e].data, work.data(), size, statuses + e);
}

}  // namespace lg::cuda
