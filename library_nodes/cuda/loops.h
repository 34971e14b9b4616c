// What one thread does in a formula, a running sum or a scatter.
#pragma once

#include "context.h"
#include "fold.h"

namespace lg::cuda {

// Where the thread is in the three loops of a formula.
struct Position {
  Index outer, row, column;
};

// With `Band` rows to a warp, it uses whole sectors of a transposed operand too. The last band may pass `rows`.
template <Index Band> LG_DEVICE_INLINE Position locate(Index thread, Index rows, Index cols) {
  const Index bands = (rows + Band - 1) / Band, band = thread / Band / cols;
  return {band / bands, band % bands * Band + thread % Band, thread / Band % cols};
}

// Calls body(o, i, j) for the thread's element, if it has one.
template <Index Band, class F> LG_DEVICE_INLINE void at_element(Index thread, Index rows, Index cols, F body) {
  const Position at = locate<Band>(thread, rows, cols);
  if (Band == 1 || at.row < rows) body(at.outer, at.row, at.column);
}

// For an Exchange: the addresses of numbers that lie side by side, from start(o, i, j) on.
template <class F> LG_DEVICE_INLINE auto adjacent(Index rows, Index cols, F start) {
  return [=](Index entry, unsigned k) LG_INLINE_LAMBDA {
    const Position at = locate<1>(entry, rows, cols);
    return start(at.outer, at.row, at.column) + k;
  };
}

template <class T> __device__ T strided_sum(const T* terms, Index step, Index count) {
  return count > 0 ? fold<T>(reduction::Sum{}, [=](Index k) { return terms[k * step]; }, 0, count, 1) : T{};
}

// One of the stretches that a running sum is cut into. All but the first go on from a total.
template <class T>
__device__ void running_sum(const T* in, Index in_step, T* out, Index out_step, Index count, bool goes_on, T total) {
  for (Index k = 0; k < count; ++k) out[k * out_step] = total = k || goes_on ? T(total + in[k * in_step]) : in[0];
}

// An array with three axes, of which a running sum goes along the second.
template <class T> struct Lines {
  T* data;
  Index outer, along, inner;
};

// The thread's part of a running sum whose lines are each cut into `parts`.
class Stretch {
 public:
  LG_DEVICE_INLINE Stretch(Index thread, Index length, Index inner, Index parts)
      : thread_(thread), inner_(inner), at_(locate<1>(thread, parts, inner)) {
    const Index span = (length + parts - 1) / parts;
    first_ = at_.row * span, count_ = std::min(span, length - first_);
  }

  template <class T> LG_DEVICE_INLINE void add_up(Lines<const T> in, T* sums) const {
    sums[thread_] = strided_sum(start(in), in.along, count_);
  }

  // `sums` has what `add_up` left. With one part, it isn't read.
  template <class T> LG_DEVICE_INLINE void run(Lines<const T> in, Lines<T> out, const T* sums = nullptr) const {
    const T before = at_.row && count_ > 0 ? strided_sum(sums + (thread_ - at_.row * inner_), inner_, at_.row) : T{};
    running_sum(start(in), in.along, start(out), out.along, count_, at_.row, before);
  }

 private:
  template <class T> LG_DEVICE_INLINE T* start(Lines<T> a) const {
    return a.data + (at_.outer * a.outer + first_ * a.along + at_.column * a.inner);
  }

  Index thread_, inner_;
  Position at_;
  Index first_, count_;
};

template <class T> __device__ void add_atomically(T* total, T term) {
  if constexpr (is_complex<T>) atomicAdd(&total->re, term.re), atomicAdd(&total->im, term.im);
  else atomicAdd(total, term);
}

// One value of a scatter, and the element that it goes to. That is null if its index is out of bounds.
template <class T> class Scattered {
 public:
  LG_DEVICE_INLINE Scattered(const ErrorContext& context, T* out, Index size, Index stride, Index index)
      : index_(index),
        target_(context.require(index >= 0 && index < size, "an index is out of bounds") ? out + index * stride
                                                                                         : nullptr) {}

  LG_DEVICE_INLINE void in_order(T value, bool adds) const {
    if (target_) *target_ = adds ? T(*target_ + value) : value;
  }
  LG_DEVICE_INLINE void add(T value) const {
    if (target_) add_atomically(target_, value);
  }

  // Where an index repeats, the last value wins. Its thread is found in one kernel, and writes in the next.
  LG_DEVICE_INLINE void claim(void* claims, Index thread) const {
    if (target_) atomicMax(static_cast<unsigned long long*>(claims) + index_, (unsigned long long)thread);
  }
  LG_DEVICE_INLINE void write_if_last(T value, const void* claims, Index thread) const {
    if (target_ && static_cast<const unsigned long long*>(claims)[index_] == thread) *target_ = value;
  }

 private:
  Index index_;
  T* target_;
};

}  // namespace lg::cuda
