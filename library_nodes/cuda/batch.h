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

// Calls body(i) for each i < count, in any order. Each 32 in a row are a warp.
template <class F> void parallel(Index count, F body) {
  if (count <= 0) return;
  const Index block = count < 16384 ? 32 : 128;  // few threads still spread over the card
  const dim3 grid(std::min<Index>((count + block - 1) / block, 1 << 20));
  void* arguments[] = {&count, &body};
  check(cudaLaunchKernel((void*)run_threads<F>, grid, dim3(block), arguments, 0, stream()), "launching a kernel");
}

// Work for `parallel`, of which several can share a launch.
template <class F> struct Job {
  Index count;
  F body;

  void run() const { parallel(count, body); }
};

template <class F, class G> struct Both {
  Job<F> first;
  G second;

  __device__ void operator()(Index thread) const {
    if (thread < first.count) first.body(thread);
    else if (thread >= whole_warps(first.count)) second(thread - whole_warps(first.count));
  }
  static LG_INLINE Index whole_warps(Index count) { return (count + 31) / 32 * 32; }
};

template <class F, class G> Job<Both<F, G>> operator+(Job<F> first, Job<G> second) {
  return {Both<F, G>::whole_warps(first.count) + second.count, {first, second.body}};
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

// The job of calling body(entry, i, j) for each element of `a`.
template <class T, class F> Job<ByPatch<F>> over_elements(const Batch<T>& a, F body) {
  return {a.count * ((a.first.rows + 3) / 4 * 4) * a.first.cols, {a.first.rows, a.first.cols, body}};
}

template <class T, class F> void each_element(const Batch<T>& a, F body) { over_elements(a, body).run(); }

template <class T> bool is_same_view(const Batch<const T>& from, const Batch<T>& to) {
  const Matrix<const T> a = from.first, b = to.first;
  return a.data == b.data && a.down == b.down && a.across == b.across && !a.conjugated;
}

template <class T> struct Copy {
  Batch<const T> from;
  Batch<T> to;

  __device__ void operator()(Index e, Index i, Index j) const {
    to[e](i, j) = from.first.data ? conj_if(from.first.conjugated, from[e](i, j)) : splat<T>(i == j);
  }
};

// A source that has no data stands for the identity. Between equal views there is nothing to do.
template <class T> Job<ByPatch<Copy<T>>> copying(Batch<const T> from, Batch<T> to) {
  auto job = over_elements(to, Copy<T>{from, to});
  if (is_same_view(from, to)) job.count = 0;
  return job;
}

template <class T> void copy(Batch<const T> from, Batch<T> to) { copying(from, to).run(); }
template <class T> void set_identity(Batch<T> a) { copy<T>({}, a); }

template <class T> void set_zero(const Dense<T>& a) {
  if (!a.empty()) check(cudaMemsetAsync(a.first.data, 0, a.count * a.strides[0] * sizeof(T), stream()), "cudaMemset");
}

// Completes symmetric or Hermitian matrices from their lower triangles.
template <class T> void mirror(Batch<T> a, bool conjugate) {
  each_element(a, [=] __device__(Index e, Index i, Index j) {
    if (i < j) a[e](i, j) = conj_if(conjugate, a[e](j, i));
    if (i == j && conjugate) a[e](i, i) = splat<T>(real(a[e](i, i)));
  });
}

}  // namespace lg::cuda
