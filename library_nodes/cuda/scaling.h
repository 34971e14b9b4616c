// A copy for a routine to use up, and the size of its largest element, which also tells of NaN and infinity.
#pragma once

#include "../pure/householder.h"
#include "statuses.h"

namespace lg::cuda {

// What a matrix is divided by, so that its squares neither overflow nor vanish.
template <class T> LG_INLINE Real<T> scale_of(Size size) {
  return is_finite(size) ? unblocked::power_of_two(Real<T>(std::bit_cast<double>(size))) : not_a_number<Real<T>>();
}

template <class T> struct Measure {
  Batch<const T> from;
  bool hermitian;
  Batch<T> to;
  Size* sizes;

  __device__ void operator()(Index e, Index i, Index j) const {
    T x = hermitian && i < j ? T{} : conj_if(from.first.conjugated, from[e](i, j));
    if (hermitian && i == j) x = splat<T>(real(x));
    to[e](i, j) = x;
    // Only the exponent counts, so few threads find anything to raise.
    const double half = magnitude(unblocked::times_real(x, Real<T>(0.5)));
    const Size size = half != half ? infinite + 1 : std::bit_cast<Size>(half) & infinite;
    if (size > *static_cast<volatile Size*>(sizes + e)) atomicMax(sizes + e, size);
  }
};

// The job of making the copy, and raising `sizes` from zero. Of a Hermitian matrix, only the lower triangle is read.
template <class T> Job<ByPatch<Measure<T>>> measuring(Batch<const T> from, bool hermitian, Batch<T> to, Size* sizes) {
  return over_elements(to, Measure<T>{from, hermitian, to, sizes});
}

template <class T> struct Measured : Dense<T> {
  Measured(Batch<const T> a, bool hermitian, const Statuses& statuses) : Dense<T>(a.count, a.first.rows, a.first.cols) {
    measuring(a, hermitian, this->all(), statuses.sizes).run();
  }
};

// Iterations may not end on NaN, so a matrix that is not finite becomes the identity.
template <class T> void normalise(Batch<T> a, const Size* sizes) {
  each_element(a, [=] __device__(Index e, Index i, Index j) {
    a[e](i, j) = is_finite(sizes[e]) ? over_real(a[e](i, j), scale_of<T>(sizes[e])) : splat<T>(i == j);
  });
}

// Saves a result of a normalised matrix, as NaN if that was not finite or did not converge. Values are scaled back.
template <class T> void restore(Batch<const T> from, Findings found, bool values, Batch<T> to) {
  each_element(to, [=] __device__(Index e, Index i, Index j) {
    const T x = unblocked::times_real(from[e](i, j), values ? scale_of<T>(found.sizes[e]) : Real<T>(1));
    to[e](i, j) = is_finite(found.sizes[e]) && !found.codes[e] ? x : not_a_number<T>();
  });
}

// Normalises each column by itself. That leaves a matrix's reflectors as they are, and loses no small column.
template <class T> class ColumnScales {
 public:
  explicit ColumnScales(const Dense<T>& a) : ColumnScales(columns_of(a)) {}

  const Size* sizes() const { return sizes_.first.data; }

 private:
  explicit ColumnScales(Batch<T> columns) : sizes_(columns.count, 1) {
    set_zero(sizes_);
    measuring(columns.read(), false, columns, sizes_.first.data).run();
    normalise(columns, sizes());
  }

  static Batch<T> columns_of(const Dense<T>& a) {
    const Index count = a.count * a.first.cols;
    return {a.first.col_range(0, 1), count, 1, {count}, {a.first.rows}};
  }

  Dense<Size> sizes_;
};

// Scales back R, which lies above the reflectors.
template <class T> void restore_columns(const Size* column_sizes, Batch<T> packed) {
  each_element(packed, [=] __device__(Index e, Index i, Index j) {
    if (i > j) return;
    packed[e](i, j) = unblocked::times_real(packed[e](i, j), scale_of<T>(column_sizes[e * packed.first.cols + j]));
  });
}

template <class T> void spoil_unless_finite(const Size* sizes, Part part, Batch<T> result) {
  each_element(result, [=] __device__(Index e, Index i, Index j) {
    if (!is_finite(sizes[e]) && holds(part, i, j)) result[e](i, j) = not_a_number<T>();
  });
}

}  // namespace lg::cuda
