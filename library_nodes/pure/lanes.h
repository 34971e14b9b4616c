// Small matrices on the stack, W entries of a batch at a time, one in each vector lane.
#pragma once

#include "../cpu/threads.h"
#include "shuffle.h"
#include "tile.h"
#include "unblocked.h"

namespace lg::small {

// Copies rows in the pieces that products work on, so that these can stay in registers.
template <class M, Index From = 0, class T> LG_INLINE void copy_rows(const T* from, T* to) {
  if constexpr (!M::unrolled || is_complex<T>) {
    std::memcpy(to, from, M::rows * M::cols * sizeof(T));
  } else {
    constexpr int W = piece_of<T>(M::cols - From);
    Lanes<T, W> piece;
    LG_EACH(M, i, 0, M::rows, {
      std::memcpy(&piece, from + i * M::cols + From, sizeof piece);
      std::memcpy(to + i * M::cols + From, &piece, sizeof piece);
    });
    if constexpr (From + W < M::cols) copy_rows<M, From + W>(from, to);
  }
}

// For one matrix in row order. These leave the compiler far less to fold away than a group's own.
template <class M> LG_INLINE void load(M& tile, const unblocked::Element<M>* from) { copy_rows<M>(from, tile.at); }
template <class M> LG_INLINE void store(M& tile, unblocked::Element<M>* to) { copy_rows<M>(tile.at, to); }

// The entries of a batch that are in the lanes. Past the end of the batch the last entry repeats,
// so every lane may load and store.
template <class T, int W, Index MostUnrolled = most_unrolled> class Group {
 public:
  static constexpr int lanes = W;
  template <Index Rows, Index Cols> using Data = Tile<Lanes<T, W>, Rows, Cols, MostUnrolled>;
  // Pivots and statuses are held as reals, which gives them the same lanes and masks as the data.
  template <Index Rows, Index Cols> using Reals = Tile<Lanes<Real<T>, W>, Rows, Cols, MostUnrolled>;

  LG_INLINE Group(const ErrorContext& context, Dims batch, Index first, Index last)
      : context_(context), batch_(batch), first_(first), last_(last) {}

  // Run: how many elements, in row order, lie next to each other in memory.
  template <Index Run, class M, class S> LG_INLINE void load(M& tile, const Stack<const S>& from) const {
    const Real<S>* entries[W];
    locate(from, entries);
    if constexpr (W == 1 && holds_exactly<M, S> && Run == M::rows * M::cols) {
      copy_rows<M>(reinterpret_cast<const S*>(entries[0]), tile.at);
    } else if constexpr (W > 1 && holds_exactly<M, S>) {
      runs<Run>(tile, from,
                [&](auto* vectors, Index at) LG_INLINE_LAMBDA { to_lanes<W, Run * parts<S>>(entries, at, vectors); });
    } else {
      LG_EACH(M, i, 0, tile.rows, LG_EACH(M, j, 0, tile.cols, {
                unblocked::Element<M> value{};
                for (int l = 0; l < W; ++l) set_lane(value, l, element<Run, M>(from, entries[l], i, j));
                tile(i, j) = value;
              }));
    }
  }

  template <Index Run, class M, class S> LG_INLINE void store(M& tile, const Stack<S>& to) const {
    Real<S>* entries[W];
    locate(to, entries);
    if constexpr (W == 1 && holds_exactly<M, S> && Run == M::rows * M::cols) {
      copy_rows<M>(tile.at, reinterpret_cast<S*>(entries[0]));
    } else if constexpr (W > 1 && holds_exactly<M, S>) {
      runs<Run>(tile, to,
                [&](auto* vectors, Index at) LG_INLINE_LAMBDA { from_lanes<W, Run * parts<S>>(vectors, entries, at); });
    } else {
      LG_EACH(M, i, 0, tile.rows, LG_EACH(M, j, 0, tile.cols, {
                for (int l = 0; l < W; ++l) element<Run, M>(to, entries[l], i, j) = lane(tile(i, j), l);
              }));
    }
  }

  // Reports the lanes whose status is a failure, and turns their results into NaN.
  template <class... M> LG_INLINE void check(const char* origin, Cause checks, auto& status, M&... results) const {
    const auto failed = checks == Cause::none ? status(0, 0) < 0 : status(0, 0) != 0;
    if (__builtin_expect(!any(failed), true)) return;
    report(context_, origin, checks, batch_, first_, last_, status(0, 0));
    const auto spoil = [&](auto& tile) LG_INLINE_LAMBDA {
      unblocked::tabulate(tile, [&](Index i, Index j) LG_INLINE_LAMBDA {
        return select(failed, not_a_number<unblocked::Element<decltype(tile)>>(), tile(i, j));
      });
    };
    (spoil(results), ...);
  }

 protected:
  template <class S> static constexpr Index parts = is_complex<std::remove_const_t<S>> ? 2 : 1;
  template <class M, class S> static constexpr bool holds_exactly = std::is_same_v<unblocked::Element<M>, Lanes<S, W>>;

  template <class S, class R> LG_INLINE void locate(const Stack<S>& stack, R** entries) const {
    if (stack.strides.size() > 1) {
      for (int l = 0; l < W; ++l) entries[l] = reinterpret_cast<R*>(stack.at(batch_, std::min(first_ + l, last_)).data);
    } else {
      const Index stride = stack.strides.size() ? *stack.strides.begin() : 0;
#pragma GCC unroll 16
      for (int l = 0; l < W; ++l)
        entries[l] = reinterpret_cast<R*>(stack.first.data + std::min(first_ + l, last_) * stride);
    }
  }

  template <Index Run, class M, class S> LG_INLINE static Index position(const Stack<S>& stack, Index i, Index j) {
    if (Run == M::rows * M::cols) return i * M::cols + j;
    return i * stack.first.down + (Run == M::cols ? j : j * stack.first.across);
  }

  template <Index Run, class M, class S, class R>
  LG_INLINE static S& element(const Stack<S>& stack, R* entry, Index i, Index j) {
    return reinterpret_cast<S*>(entry)[position<Run, M>(stack, i, j)];
  }

  template <Index Run, class M, class S, class F> LG_INLINE static void runs(M& tile, const Stack<S>& stack, F visit) {
    using Vector = Real<unblocked::Element<M>>;
    for (Index k = 0; k < M::rows * M::cols; k += Run)
      visit(reinterpret_cast<Vector*>(tile.at + k), position<Run, M>(stack, k / M::cols, k % M::cols) * parts<S>);
  }

  __attribute__((noinline, cold)) static void report(ErrorContext context, const char* origin, Cause checks, Dims batch,
                                                     Index first, Index last, Lanes<Real<T>, W> status) {
    context.origin = origin, context.checks = checks;
    for (int l = 0; l < W && first + l <= last; ++l)
      if (context.fails(lane(status, l))) context.report(lane(status, l), batch, first + l);
  }

  const ErrorContext& context_;
  Dims batch_;
  Index first_, last_;
};

// One is for a single matrix, Many for a batch.
template <class T> using One = Group<T, 1>;
template <class T> using Many = Group<T, std::min(host_lanes<T>, 16)>;

// Calls body(group) until the batch is covered. `work` is that of one entry, done alone.
template <class G, class F> LG_INLINE void sweep(const ErrorContext& context, Dims batch, double work, const F& body) {
  constexpr int W = G::lanes;
  if constexpr (W == 1) {
    body(G(context, batch, 0, 0));
    context.stop_if_failed();
  } else {
    const Index count = volume(batch);
    share(context, (count + W - 1) / W, count * work / W, [&](Index begin, Index end) {
      for (Index group = begin; group < end; ++group) body(G(context, batch, group * W, count - 1));
    });
  }
}

}  // namespace lg::small
