// A team is a warp, or an equal part of one, that works on one entry of a batch in shared memory. A block is one warp.
#pragma once

#include "entries.h"

namespace lg::cuda {

// A matrix in shared memory. An odd pitch puts the elements of a column in different banks.
template <class E, Index Rows, Index Cols> struct SharedTile {
  static constexpr Index rows = Rows, cols = Cols;
  static constexpr bool unrolled = false;
  E at[Rows * (Cols | 1)];
  LG_INLINE E& operator()(int i, int j) { return at[i * int(Cols | 1) + j]; }
  LG_INLINE small::Transposed<SharedTile> t() { return {*this}; }
};

// Whatever changes a tile ends with a barrier. So the teams of a warp must all take the same way through the code.
template <class T, int Lanes> class Team {
 public:
  static constexpr int lanes = Lanes;
  template <Index Rows, Index Cols> using Data = SharedTile<T, Rows, Cols>;
  template <Index Rows, Index Cols> using Reals = SharedTile<Real<T>, Rows, Cols>;

  // The thread's place in its team, and the team's in its warp.
  const int lane, number;

  // Teams past the end of the batch get the last entry again, and write nothing.
  LG_DEVICE_INLINE Team(const ErrorContext& context, Dims batch, Index thread)
      : lane(thread % Lanes),
        number(thread % warp_size / Lanes),
        context_(context),
        batch_(batch),
        is_spare_(thread / Lanes >= volume(batch)),
        entry_(is_spare_ ? volume(batch) - 1 : thread / Lanes) {}

  // Calls visit(k) for each k < count.
  template <class F> LG_DEVICE_INLINE void each(unsigned count, F visit) const {
    LG_UNROLL_BY(4)
    for (unsigned k = lane; k < count; k += Lanes) visit(k);
    __syncwarp();
  }

  // Sets each element of c to term(i, j).
  template <class C, class F> LG_DEVICE_INLINE void tabulate(C&& c, F term) const {
    constexpr unsigned rows = std::remove_cvref_t<C>::rows, cols = std::remove_cvref_t<C>::cols;
    each(rows * cols, [&](unsigned k) LG_INLINE_LAMBDA { c(k / cols, k % cols) = term(k / cols, k % cols); });
  }

  template <class M> LG_DEVICE_INLINE void copy(M& from, M& to) const {
    tabulate(to, [&](int i, int j) LG_INLINE_LAMBDA { return from(i, j); });
  }

  template <Index, class M, class S> LG_DEVICE_INLINE void load(M& tile, const Stack<const S>& from) const {
    pair_up(tile, from, true, [](auto& own, auto& stored) LG_INLINE_LAMBDA { own = stored; });
  }

  template <Index, class M, class S> LG_DEVICE_INLINE void store(M& tile, const Stack<S>& to) const {
    pair_up(tile, to, !is_spare_, [](auto& own, auto& stored) LG_INLINE_LAMBDA { stored = own; });
  }

  template <class S, class M> LG_DEVICE_INLINE void check(const char* origin, Cause checks, S& status, M& result) {
    const bool failed = setback_.note(origin, checks, status(0, 0));
    each(failed ? M::rows * M::cols : 0, [&](unsigned k) LG_INLINE_LAMBDA {
      result(k / M::cols, k % M::cols) = not_a_number<unblocked::Element<M>>();
    });
  }

  LG_DEVICE_INLINE void finish() const {
    if (lane == 0) setback_.report(context_, batch_, entry_);
  }

 private:
  // Calls move(in the tile, in global memory) for each number, in the order of that memory.
  template <class M, class S, class F>
  LG_DEVICE_INLINE void pair_up(M& tile, const Stack<S>& stack, bool is_wanted, F move) const {
    constexpr unsigned parts = parts_of<S>;
    const Matrix<S> a = stack.at(batch_, entry_);
    const bool by_columns = a.down == 1 && a.across != 1;
    // It starts where a sector of memory does, and ends with the numbers before that.
    constexpr unsigned count = M::rows * M::cols * parts;
    const unsigned start = -reinterpret_cast<std::uintptr_t>(a.data) % 32 / (sizeof(S) / parts) % count;
    each(is_wanted ? count : 0, [&](unsigned k) LG_INLINE_LAMBDA {
      k += k + start < count ? start : start - count;
      const unsigned at = k / parts, i = by_columns ? at % M::rows : at / M::cols,
                     j = by_columns ? at / M::rows : at % M::cols;
      move(reinterpret_cast<Real<unblocked::Element<M>>*>(&tile(i, j))[k % parts],
           part_at<1>(a.block(i, j, 1, 1), 0)[k % parts]);
    });
  }

  const ErrorContext& context_;
  Dims batch_;
  bool is_spare_;
  Index entry_;
  Setback setback_;
};

}  // namespace lg::cuda
