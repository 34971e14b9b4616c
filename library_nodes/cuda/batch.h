// Batches of matrices as kernels take them, and kernels over their entries and elements.
#pragma once

#include <algorithm>

#include "device.h"

namespace lg::cuda {

template <class T> struct Batch {
  static constexpr int most_axes = 8;

  Matrix<T> first;
  Index count = 1;
  // Innermost first, with neighbours merged where possible.
  int rank = 0;
  Index extents[most_axes] = {}, strides[most_axes] = {};

  static Batch of(const Stack<T>& stack, Dims shape) {
    Batch batch{stack.first, volume(shape)};
    for (Index axis = stack.strides.size(); axis-- && batch.count;) {
      const Index extent = shape.begin()[axis], stride = stack.strides.begin()[axis];
      const int last = batch.rank - 1;
      if (extent == 1) continue;
      if (last >= 0 && stride == batch.extents[last] * batch.strides[last]) batch.extents[last] *= extent;
      else if (batch.rank == most_axes) throw Abandon{Cause::invalid, "a batch has over 8 axes that can't be merged"};
      else batch.extents[batch.rank] = extent, batch.strides[batch.rank++] = stride;
    }
    return batch;
  }

  LG_INLINE Matrix<T> operator[](Index entry) const {
    Matrix<T> matrix = first;
    LG_UNROLL(8)
    for (int axis = 0; axis < most_axes; ++axis) {
      if (axis + 1 == rank) matrix.data += entry * strides[axis];
      if (axis + 1 >= rank) break;
      matrix.data += entry % extents[axis] * strides[axis], entry /= extents[axis];
    }
    return matrix;
  }

  bool is_wired() const { return first.data; }
  bool empty() const { return count == 0 || first.empty(); }
  // Whether every entry is the same matrix.
  bool repeats() const { return rank <= 1 && strides[0] == 0; }
  bool is_evenly_spaced() const { return rank <= 1 && strides[0] >= 0; }

  // The same batch with another view of the first matrix, and so of each.
  template <class S> Batch<S> with(Matrix<S> matrix) const {
    Batch<S> batch{matrix, count, rank};
    std::copy_n(extents, most_axes, batch.extents), std::copy_n(strides, most_axes, batch.strides);
    return batch;
  }
  Batch t(bool wanted = true) const { return with(first.t(wanted)); }
  Batch conj(bool wanted = true) const { return with(first.conj(wanted)); }
  Batch<const T> read() const { return with(Matrix<const T>(first)); }
};

// Column-major matrices, one after another, in borrowed memory. Each has `rows` as its leading dimension.
template <class T> class Dense : Buffer<T>, public Batch<T> {
 public:
  Dense(Index count, Index rows, Index cols = 1)
      : Buffer<T>(count * rows * cols),
        Batch<T>{{Buffer<T>::data(), rows, cols, 1, rows}, count, 1, {count}, {rows * cols}} {}

  Batch<T> all() const { return *this; }
};

template <class F> __global__ void run_threads(Index count, F body) {
  const Index step = Index(gridDim.x) * blockDim.x;
  for (Index thread = Index(blockIdx.x) * blockDim.x + threadIdx.x; thread < count; thread += step) body(thread);
}

// Calls body(i) for each i < count, in any order. No thread ever waits for another.
template <class F> void parallel(Index count, F body) {
  if (count <= 0) return;
  const Index block = count < 16384 ? 32 : 128;  // few threads still spread over the card
  const dim3 grid(std::min<Index>((count + block - 1) / block, 1 << 20));
  void* arguments[] = {&count, &body};
  check(cudaLaunchKernel((void*)run_threads<F>, grid, dim3(block), arguments, 0, stream), "launching a kernel");
}

// A warp takes a patch of 4×8, so that it uses whole sectors of memory in either layout.
template <class F> struct ByPatch {
  Index rows, cols;
  F body;

  __device__ void operator()(Index thread) const {
    const Index bands = (rows + 3) / 4, band = thread / 4 / cols, i = band % bands * 4 + thread % 4;
    if (i < rows) body(band / bands, i, thread / 4 % cols);
  }
};

// Calls body(entry, i, j) for each element of `a`.
template <class T, class F> void each_element(const Batch<T>& a, F body) {
  parallel(a.count * ((a.first.rows + 3) / 4 * 4) * a.first.cols, ByPatch<F>{a.first.rows, a.first.cols, body});
}

// Does nothing where both are the same view.
template <class T> void copy(Batch<const T> from, Batch<T> to) {
  const Matrix<const T> a = from.first, b = to.first;
  if (a.data == b.data && a.down == b.down && a.across == b.across && !a.conjugated) return;
  each_element(
      to, [=] __device__(Index e, Index i, Index j) { to[e](i, j) = conj_if(from.first.conjugated, from[e](i, j)); });
}

template <class T> void set_identity(Batch<T> a) {
  each_element(a, [=] __device__(Index e, Index i, Index j) { a[e](i, j) = splat<T>(i == j); });
}

template <class T> void set_zero(const Dense<T>& a) {
  if (!a.empty()) check(cudaMemsetAsync(a.first.data, 0, a.count * a.strides[0] * sizeof(T), stream), "cudaMemset");
}

// Completes symmetric or Hermitian matrices from their lower triangles.
template <class T> void mirror(Batch<T> a, bool conjugate) {
  each_element(a, [=] __device__(Index e, Index i, Index j) {
    if (i < j) a[e](i, j) = conj_if(conjugate, a[e](j, i));
    if (i == j && conjugate) a[e](i, i) = splat<T>(real(a[e](i, i)));
  });
}

}  // namespace lg::cuda
