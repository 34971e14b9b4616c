// Eigenvalues and singular values of finite matrices that are column-major and dense, none of them empty.
// Each function writes one status for each matrix.
#pragma once

#include <vector>

#include "cusolver.h"

namespace lg::cuda {

template <class T> const cudaDataType data_type = in_precision<T>(CUDA_R_32F, CUDA_R_64F, CUDA_C_32F, CUDA_C_64F);

inline cusolverEigMode_t job_for(bool vectors) {
  return vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
}

// The default settings of the 64-bit routines, which count their workspaces in bytes.
inline cusolverDnParams_t default_settings() {
  static thread_local cusolverDnParams_t settings = nullptr;
  if (cusolverDnParams_t made; !settings)
    check(cusolverDnCreateParams(&made), "cusolverDnCreateParams"), settings = made;
  return settings;
}

// Reads the lower triangle. The eigenvectors overwrite `a`.
template <class T> void syevd(Batch<T> a, Batch<Real<T>> w, bool vectors, int* statuses) {
  const Index n = a.first.rows;
  const auto job = job_for(vectors);
  int size = 0;
  LG_CUSOLVER_AS(syevd_bufferSize, heevd_bufferSize, job, CUBLAS_FILL_MODE_LOWER, n, a.first.data, leading(a),
                 w.first.data, &size);
  const Workspace<T> work(size);
  for (Index e = 0; e < a.count; ++e)
    LG_CUSOLVER_AS(syevd, heevd, job, CUBLAS_FILL_MODE_LOWER, n, a[e].data, leading(a), w[e].data, work.data(), size,
                   statuses + e);
}

// As syevd. The routine refuses batches above about 32,000, and its workspace is large, so it gets pieces.
template <class T> void syev_batched(Batch<T> a, Batch<Real<T>> w, bool vectors, int* statuses) {
  constexpr std::size_t most_bytes = 1 << 30;
  const Index n = a.first.rows;
  std::size_t on_device, on_host;
  const auto call = [&](auto routine, Index e, auto... rest) {
    check(routine(solver(), default_settings(), job_for(vectors), CUBLAS_FILL_MODE_LOWER, n, data_type<T>, a[e].data, n,
                  data_type<Real<T>>, w[e].data, data_type<T>, rest...),
          "XsyevBatched");
  };
  for (Index e = 0, count = std::min<Index>(16384, (1 << 26) / (n * n)); e < a.count; e += count) {
    for (count = std::min(count, a.count - e);; count /= 2) {
      call(cusolverDnXsyevBatched_bufferSize, e, &on_device, &on_host, count);
      if (count == 1 || on_device <= most_bytes) break;
    }
    const Workspace<char> work(on_device);
    std::vector<char> host_work(on_host);
    call(cusolverDnXsyevBatched, e, work.data(), on_device, host_work.data(), on_host, statuses + e, count);
    if (on_host) check(cudaStreamSynchronize(stream()), "waiting for the GPU");
  }
}

// `a` is not wide, and is used up. Without vectors, u and vh are empty.
template <class T> void gesvd(Matrix<T> a, Real<T>* s, Matrix<T> u, Matrix<T> vh, int* status) {
  const Index m = a.rows, n = a.cols;
  const signed char job = u.empty() ? 'N' : u.cols == m ? 'A' : 'S';
  int size = 0;
  LG_CUSOLVER(gesvd_bufferSize, m, n, &size);
  const Workspace<T> work(size);
  const Workspace<Real<T>> unconverged(n);
  LG_CUSOLVER(gesvd, job, job, m, n, a.data, m, s, u.data, m, vh.data, n, work.data(), size, unconverged.data(),
              status);
}

// As gesvd with vectors, by a polar decomposition, which is faster. It perturbs a matrix that is nearly singular, so
// this waits to see whether it did, and gives whether the results stand. `a` stays as it is.
template <class T> bool gesvdp(Matrix<const T> a, Real<T>* s, Matrix<T> u, Matrix<T> vh, int* status) {
  const Index m = a.rows, n = a.cols;
  const Dense<T> spent(1, m, n), v(1, n, n);
  copy(Batch<const T>{a}, spent.all());
  const auto call = [&](auto routine, auto... rest) {
    check(routine(solver(), default_settings(), job_for(true), u.cols < m, m, n, data_type<T>, spent.first.data, m,
                  data_type<Real<T>>, s, data_type<T>, u.data, m, data_type<T>, v.first.data, n, data_type<T>, rest...),
          "Xgesvdp");
  };
  std::size_t on_device, on_host;
  call(cusolverDnXgesvdp_bufferSize, &on_device, &on_host);
  const Workspace<char> work(on_device);
  std::vector<char> host_work(on_host);
  double perturbation = 0;
  int code = 0;
  call(cusolverDnXgesvdp, work.data(), on_device, host_work.data(), on_host, status, &perturbation);
  const cudaError_t copied = cudaMemcpyAsync(&code, status, sizeof code, cudaMemcpyDeviceToHost, stream());
  check(cudaStreamSynchronize(stream()), "waiting for the GPU"), check(copied, "reading the status");
  if (code || perturbation != 0) return false;
  return copy(v.read().t().conj(), Batch<T>{vh}), true;
}

constexpr Index largest_for_gesvdj = 32;

// As gesvd, by Jacobi's rotations. `a` stays as it is. The routine wants room for all of U and V, even without vectors.
template <class T> void gesvdj_batched(Batch<const T> a, Batch<Real<T>> s, Batch<T> u, Batch<T> vh, int* statuses) {
  struct Settings {
    Settings() { check(cusolverDnCreateGesvdjInfo(&info), "cusolverDnCreateGesvdjInfo"); }
    ~Settings() { cusolverDnDestroyGesvdjInfo(info); }
    gesvdjInfo_t info;  // by default to full precision, with the values sorted
  } settings;
  const Index m = a.first.rows, n = a.first.cols;
  const Dense<T> spent(a.count, m, n), left(a.count, m, m), right(a.count, n, n);
  const auto job = job_for(!u.empty());
  copy(a, spent.all());
  in_pieces(a.count, [&](Index e, Index count) {
    int size = 0;
    LG_CUSOLVER(gesvdjBatched_bufferSize, job, m, n, spent[e].data, m, s[e].data, left[e].data, m, right[e].data, n,
                &size, settings.info, count);
    const Workspace<T> work(size);
    LG_CUSOLVER(gesvdjBatched, job, m, n, spent[e].data, m, s[e].data, left[e].data, m, right[e].data, n, work.data(),
                size, statuses + e, settings.info, count);
  });
  (copying(left.read(), u) + copying(right.read().t().conj(), vh)).run();
}

}  // namespace lg::cuda
