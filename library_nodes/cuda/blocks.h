// QR and SVD of matrices with sides up to 64, by a block of threads for each. cuSOLVER has no batched routine for them.
#pragma once

#include "../pure/bidiagonal.h"
#include "batch.h"

namespace lg::cuda::block {

constexpr int largest_side = 64;

template <class F> __global__ void __launch_bounds__(largest_side) run_blocks(Index count, F body) {
  for (Index entry = blockIdx.x; entry < count; entry += gridDim.x) body(entry), __syncthreads();
}

// Calls body(entry) in every thread of a block, for each entry.
template <class F> void each_entry(Index count, F body) {
  void* arguments[] = {&count, &body};
  const dim3 grid(std::min<Index>(count, 1 << 20));
  check(cudaLaunchKernel((void*)run_blocks<F>, grid, dim3(largest_side), arguments, 0, stream()), "launching a kernel");
}

template <class T> __device__ void copy(Matrix<T> from, Matrix<T> to) {
  for (Index j = 0; j < to.cols && threadIdx.x < to.rows; ++j) to(threadIdx.x, j) = from(threadIdx.x, j);
  __syncthreads();
}

// A copy of `a` in shared memory. The widest numbers don't fit there, and stay where they are.
template <class T> __device__ Matrix<T> staged(Matrix<T> a) {
  if constexpr (sizeof(T) > 8) {
    return a;
  } else {
    __shared__ T memory[largest_side * (largest_side + 1)];
    const Matrix<T> near{memory, a.rows, a.cols, 1, largest_side + 1};
    return copy(a, near), near;
  }
}

// Makes the reflector of column k from row `top` on, and applies it to the later columns, one in each thread.
template <class T> __device__ void eliminate(Matrix<T> a, Index top, Index k, T* taus) {
  const Index j = threadIdx.x;
  if (j == 0) taus[k] = unblocked::make_reflector(a, top, k);
  __syncthreads();
  if (j > k && j < a.cols) unblocked::reflect(a, top, k, conj_if(true, taus[k]), a.col_range(j, j + 1), 0);
  __syncthreads();
}

// As unblocked::accumulate. Each thread forms a column of q in `own`.
template <class T>
__device__ void accumulate(Matrix<T> a, Index offset, Index count, const T* taus, T* own, Matrix<T> q) {
  if (const Index j = threadIdx.x; j < q.cols) {
    const Matrix<T> column{own, q.rows, 1, 1, 0};
    for (Index i = 0; i < q.rows; ++i) own[i] = splat<T>(i == j);
    for (Index k = std::min(count - 1, j - offset); k >= 0; --k)
      unblocked::reflect(a, k + offset, k, taus[k], column, 0);
    for (Index i = 0; i < q.rows; ++i) q(i, j) = own[i];
  }
  __syncthreads();
}

// The thread's row of x in memory of its own, or no row if x has too few.
template <class T> class OwnRow : public Matrix<T> {
 public:
  __device__ OwnRow(Matrix<T> x, T* own) : Matrix<T>{own, threadIdx.x < x.rows, x.cols, 0, 1}, whole_(x) {
    for (Index j = 0; j < x.cols && this->rows; ++j) own[j] = x(threadIdx.x, j);
  }
  __device__ void save() const {
    for (Index j = 0; j < whole_.cols && this->rows; ++j) whole_(threadIdx.x, j) = this->data[j];
  }

 private:
  Matrix<T> whole_;
};

// Leaves R and the reflectors in `a`. q may be empty.
template <class T> __device__ void qr(Matrix<T> given, Matrix<T> tau, Matrix<T> q) {
  __shared__ T taus[largest_side];
  T own[largest_side];
  const Matrix<T> a = staged(given);
  for (Index k = 0; k < tau.rows; ++k) eliminate(a, k, k, taus);
  if (threadIdx.x < tau.rows) tau(threadIdx.x, 0) = taus[threadIdx.x];
  accumulate(a, 0, tau.rows, taus, own, q);
  copy(a, given);
}

// As unblocked::bidiagonal_svd, for a matrix of norm about 1. Every thread runs the whole iteration, on its own copy of
// the diagonals and its own rows of u and w, so none waits for another.
template <class T> __device__ void svd(Matrix<T> given, Matrix<Real<T>> values, Matrix<T> u, Matrix<T> w, int* status) {
  using R = Real<T>;
  __shared__ T down[largest_side], across[largest_side];
  T left[largest_side], right[largest_side];
  R diagonal[largest_side], beside[largest_side];
  const Matrix<T> a = staged(given);
  const Index n = a.cols;
  for (Index k = 0; k < n; ++k) {
    eliminate(a, k, k, down);
    if (k + 1 < n) eliminate(a.t(), k + 1, k, across);
  }
  accumulate(a, 0, n, down, left, u), accumulate(a.t(), 1, n - 1, across, right, w);
  if (threadIdx.x > 0 && threadIdx.x >= u.rows) return;
  for (Index k = 0; k < n; ++k) diagonal[k] = real(a(k, k)), beside[k] = k + 1 < n ? real(a(k, k + 1)) : 0;
  const OwnRow<T> own_u(u, left), own_w(w, right);
  const R code = unblocked::diagonalise(
      Matrix<R>{diagonal, n, 1, 1, 0}, [&](Index i) LG_INLINE_LAMBDA -> R& { return beside[i]; }, Matrix<T>(own_u),
      Matrix<T>(own_w), !u.empty());
  own_u.save(), own_w.save();
  if (threadIdx.x > 0) return;
  for (Index k = 0; k < n; ++k) values(k, 0) = diagonal[k];
  *status = code;
}

}  // namespace lg::cuda::block
