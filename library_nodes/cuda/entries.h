// Small matrices, with one entry of a batch in each thread. These do what a Group does for the CPU's lanes.
#pragma once

#include "../pure/small.h"
#include "context.h"

namespace lg::cuda {

// Complex numbers move by their parts, which may alias DaCe's type for them.
template <class S> constexpr int parts_of = is_complex<std::remove_const_t<S>> ? 2 : 1;

// Where number k of a matrix is, counting the parts of its elements in row order.
template <Index Cols, class S> LG_DEVICE_INLINE auto* part_at(Matrix<S> a, unsigned k) {
  using R = std::conditional_t<std::is_const_v<S>, const Real<std::remove_const_t<S>>, Real<S>>;
  return reinterpret_cast<R*>(&a(k / parts_of<S> / Cols, k / parts_of<S> % Cols)) + k % parts_of<S>;
}

template <class M> LG_DEVICE_INLINE void fill_with_nan(M& tile) {
  unblocked::tabulate(tile, [](Index, Index) LG_INLINE_LAMBDA { return not_a_number<unblocked::Element<M>>(); });
}

template <class M, class S> LG_DEVICE_INLINE void load_tile(M& tile, Matrix<const S> a) {
  unblocked::tabulate(tile, [&](Index i, Index j) LG_INLINE_LAMBDA {
    const auto* parts = reinterpret_cast<const Real<S>*>(&a(i, j));
    if constexpr (is_complex<S>) return S{parts[0], parts[1]};
    else return *parts;
  });
}

// For a thread that works alone.
template <class T> struct Entry {
  template <Index Rows, Index Cols> using Data = small::Tile<T, Rows, Cols>;
  template <Index Rows, Index Cols> using Reals = small::Tile<Real<T>, Rows, Cols>;

  const ErrorContext& context;
  Dims batch;
  Index entry;

  template <Index, class M, class S> LG_DEVICE_INLINE void load(M& tile, const Stack<const S>& from) const {
    load_tile(tile, from.at(batch, entry));
  }

  template <Index, class M, class S> LG_DEVICE_INLINE void store(M& tile, const Stack<S>& to) const {
    const Matrix<S> a = to.at(batch, entry);
    LG_EACH(M, i, 0, M::rows, LG_EACH(M, j, 0, M::cols, {
              auto* parts = reinterpret_cast<Real<S>*>(&a(i, j));
              parts[0] = real(tile(i, j));
              if constexpr (is_complex<S>) parts[1] = tile(i, j).im;
            }));
  }

  template <class S, class M>
  LG_DEVICE_INLINE void check(const char* origin, Cause checks, S& status, M& result) const {
    if (!is_failure(status(0, 0), checks)) return;
    ErrorContext{origin, checks, context.scope_names, context.scope}.report(status(0, 0), batch, entry);
    fill_with_nan(result);
  }
};

// For the threads of a warp, which load and store together. `Longest` counts the numbers of the largest operand.
template <class T, int Longest, Index MostUnrolled> class Entries {
 public:
  template <Index Rows, Index Cols> using Data = small::Tile<T, Rows, Cols, MostUnrolled>;
  template <Index Rows, Index Cols> using Reals = small::Tile<Real<T>, Rows, Cols, MostUnrolled>;

  LG_DEVICE_INLINE Entries(const ErrorContext& context, Dims batch, Index thread)
      : context_(context), batch_(batch), exchange_(thread, volume(batch)) {}

  template <Index, class M, class S> LG_DEVICE_INLINE void load(M& tile, const Stack<const S>& from) const {
    bool is_broadcast = true;
    for (Index stride : from.strides) is_broadcast &= stride == 0;
    if (is_broadcast) load_tile(tile, from.first);
    else exchange_.template read<count<M>>(numbers(tile), addresses<M>(from));
  }

  template <Index, class M, class S> LG_DEVICE_INLINE void store(M& tile, const Stack<S>& to) const {
    exchange_.template write<count<M>>(numbers(tile), addresses<M>(to));
  }

  template <class S, class M> LG_DEVICE_INLINE void check(const char* origin, Cause checks, S& status, M& result) {
    if (setback_.note(origin, checks, status(0, 0))) fill_with_nan(result);
  }

  LG_DEVICE_INLINE void finish() const { setback_.report(context_, batch_, exchange_.entry()); }

 private:
  template <class M> static constexpr int count = M::rows * M::cols * parts_of<unblocked::Element<M>>;

  template <class M> static LG_DEVICE_INLINE auto* numbers(M& tile) {
    return reinterpret_cast<Real<unblocked::Element<M>>*>(tile.at);
  }
  template <class M, class S> LG_DEVICE_INLINE auto addresses(const Stack<S>& stack) const {
    return [&](Index entry, unsigned k) LG_INLINE_LAMBDA { return part_at<M::cols>(stack.at(batch_, entry), k); };
  }

  const ErrorContext& context_;
  Dims batch_;
  Exchange<Longest> exchange_;
  Setback setback_;
};

}  // namespace lg::cuda
