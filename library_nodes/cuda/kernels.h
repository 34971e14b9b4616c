// What a program's kernels include.
#pragma once

#include "../pure/functions.h"
#include "../pure/small.h"
#include "fold.h"
#include "reporting.h"

namespace lg::cuda {

// The device's record. Each program has a copy of the pointer, which is set as it starts.
__device__ Record* failures;

// As lg::ErrorContext, in a kernel. It can't stop the call, so a failure leaves a harmless value or NaN.
struct ErrorContext {
  const char* origin;
  Cause checks;
  const char* scope_names;
  Dims scope;

  __device__ void report(Index status, Dims batch, Index entry) const {
    keep_status(failures, {checks, false, origin, "", scope_names, status, entry, scope, batch});
  }

  __device__ void refuse(const char* detail, Cause cause = Cause::invalid) const {
    keep_first(failures, {cause, false, origin, detail, scope_names, 0, 0, scope, {}});
  }

  __device__ bool has_failed() const { return *static_cast<volatile Cause*>(&failures->first.cause) != Cause::none; }

  __device__ bool require(bool condition, const char* detail) const {
    if (!condition) refuse(detail);
    return condition;
  }
};
using Site = ErrorContext;  // graphs that 0.1.0 expanded, and users saved, spell it so

// The entry of a batch of small matrices that a thread works on. It does what a Group does for lanes.
template <class T> struct Entry {
  template <Index Rows, Index Cols> using Data = small::Tile<T, Rows, Cols>;
  template <Index Rows, Index Cols> using Reals = small::Tile<Real<T>, Rows, Cols>;

  const ErrorContext& context;
  Dims batch;
  Index entry;

  // Complex numbers move by their parts, which may alias DaCe's type for them.
  template <Index, class M, class S> __device__ LG_HOST_INLINE void load(M& tile, const Stack<const S>& from) const {
    const Matrix<const S> a = from.at(batch, entry);
    unblocked::tabulate(tile, [&](Index i, Index j) LG_INLINE_LAMBDA {
      const auto* parts = reinterpret_cast<const Real<S>*>(&a(i, j));
      if constexpr (is_complex<S>) return S{parts[0], parts[1]};
      else return *parts;
    });
  }

  template <Index, class M, class S> __device__ LG_HOST_INLINE void store(M& tile, const Stack<S>& to) const {
    const Matrix<S> a = to.at(batch, entry);
    LG_EACH(M, i, 0, M::rows, LG_EACH(M, j, 0, M::cols, {
              auto* parts = reinterpret_cast<Real<S>*>(&a(i, j));
              parts[0] = real(tile(i, j));
              if constexpr (is_complex<S>) parts[1] = tile(i, j).im;
            }));
  }

  template <class S, class M>
  __device__ LG_HOST_INLINE void check(const char* origin, Cause checks, S& status, M& result) const {
    if (!is_failure(status(0, 0), checks)) return;
    ErrorContext{origin, checks, context.scope_names, context.scope}.report(status(0, 0), batch, entry);
    unblocked::tabulate(result, [](Index, Index) LG_INLINE_LAMBDA { return not_a_number<unblocked::Element<M>>(); });
  }
};

// Where the thread is in the three loops of a formula.
struct Position {
  Index outer, row, column;
};

// With `Band` rows to a warp, it uses whole sectors of a transposed operand too. The last band may pass `rows`.
template <Index Band> __device__ LG_HOST_INLINE Position locate(Index thread, Index rows, Index cols) {
  const Index bands = (rows + Band - 1) / Band, band = thread / Band / cols;
  return {band / bands, band % bands * Band + thread % Band, thread / Band % cols};
}

template <class T> __device__ T strided_sum(const T* terms, Index step, Index count) {
  return count > 0 ? fold<T>(reduction::Sum{}, [=](Index k) { return terms[k * step]; }, 0, count, 1) : T{};
}

// One of the stretches that a running sum is cut into. All but the first go on from a total.
template <class T>
__device__ void running_sum(const T* in, Index in_step, T* out, Index out_step, Index count, bool goes_on, T total) {
  for (Index k = 0; k < count; ++k) out[k * out_step] = total = k || goes_on ? T(total + in[k * in_step]) : in[0];
}

template <class T> __device__ void add_atomically(T* total, T term) {
  if constexpr (is_complex<T>) atomicAdd(&total->re, term.re), atomicAdd(&total->im, term.im);
  else atomicAdd(total, term);
}

}  // namespace lg::cuda
