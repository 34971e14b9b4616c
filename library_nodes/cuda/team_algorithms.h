// LU, Cholesky and substitution by a team. Each thread keeps a row or a column in its registers.
#pragma once

#include "team.h"

namespace lg::team {

using cuda::from_lane, cuda::from_partner, unblocked::Element;

template <class M> constexpr int rows_of = std::remove_cvref_t<M>::rows;
template <class M> constexpr int cols_of = std::remove_cvref_t<M>::cols;

// A column in registers.
template <class E, Index Rows> struct Line {
  static constexpr Index rows = Rows, cols = 1;
  static constexpr bool unrolled = true;
  E at[Rows];
  LG_INLINE E& operator()(Index i, Index) { return at[i]; }
};

// One column of a tile.
template <class M> struct Column {
  static constexpr Index rows = rows_of<M>, cols = 1;
  static constexpr bool unrolled = false;
  M& matrix;
  int j;
  LG_INLINE auto& operator()(Index i, Index) const { return matrix(i, j); }
};

// A thread that has no row of its own takes the last, so that all do the same.
template <class A> LG_DEVICE_INLINE auto own_row(const auto& team, A& a) {
  Line<Element<A>, cols_of<A>> row;
  LG_UNROLL(1)
  for (int j = 0; j < cols_of<A>; ++j) row.at[j] = a(team.lane < rows_of<A> ? team.lane : rows_of<A> - 1, j);
  __syncwarp();
  return row;
}

// The largest size in the team, with the lowest position that has it.
template <int Lanes, class R> LG_DEVICE_INLINE void find_largest(R& size, int& position) {
  LG_UNROLL(1)
  for (int bit = 1; bit < Lanes; bit *= 2) {
    const R other = from_partner(size, bit);
    const int where = from_partner(position, bit);
    if (other > size || (other == size && where < position)) size = other, position = where;
  }
}

// As unblocked::getrf. A row stays in its thread, and only learns where it has been moved to.
template <class Team, class A, class P> LG_DEVICE_INLINE auto factor_lu(const Team& team, A& a, P& pivots) {
  using E = Element<A>;
  using R = Real<E>;
  constexpr int rows = A::rows, cols = A::cols;
  auto row = own_row(team, a);
  int position = team.lane;
  R status{};
  LG_UNROLL(1)
  for (int k = 0; k < std::min(rows, cols); ++k) {
    // NaN is a pivot only where it stands already.
    R largest = magnitude(row.at[k]);
    if (largest != largest) largest = position == k ? std::numeric_limits<R>::infinity() : -1;
    if (position < k || position >= rows) largest = -1;
    int chosen = position;
    find_largest<Team::lanes>(largest, chosen);
    position = position == chosen ? k : position == k ? chosen : position;
    if (position == k) {
      pivots(k, 0) = chosen + 1;
      LG_UNROLL(1)
      for (int j = k; j < cols; ++j) a(k, j) = row.at[j];
    }
    __syncwarp();
    unblocked::note_failure(status, largest == 0, k);
    if (position <= k) continue;
    row.at[k] = Divisor<E>(select(largest == 0, splat<E>(1), a(k, k)))(row.at[k]);
    LG_UNROLL(1)
    for (int j = k + 1; j < cols; ++j) row.at[j] = minus_product(row.at[j], row.at[k], a(k, j));
  }
  LG_UNROLL(1)
  for (int j = 0; j < cols; ++j)
    if (j < position && position < rows) a(position, j) = row.at[j];
  __syncwarp();
  return status;
}

// As unblocked::potrf.
template <class Team, class A> LG_DEVICE_INLINE auto factor_cholesky(const Team& team, A& a) {
  using E = Element<A>;
  auto row = own_row(team, a);
  Real<E> status{};
  LG_UNROLL(1)
  for (int j = 0; j < rows_of<A>; ++j) {
    LG_UNROLL(1)
    for (int k = 0; k < j; ++k) row.at[j] = minus_product(row.at[j], row.at[k], conj_if(true, a(j, k)));
    const auto square = from_lane<Team::lanes>(real(row.at[j]), j), root = square_root(square);
    unblocked::note_failure(status, square <= 0, j);
    row.at[j] = team.lane == j ? splat<E>(root) : over_real(row.at[j], root);
    if (team.lane >= j && team.lane < rows_of<A>) a(team.lane, j) = row.at[j];
    __syncwarp();
  }
  return status;
}

// As unblocked::substitute. Threads take a right-hand side each if there are many, and else a row each.
template <class Team, class A, class X>
LG_DEVICE_INLINE void substitute(const Team& team, A&& a, bool lower, bool unit, bool conjugate, X&& x) {
  using E = Element<X>;
  constexpr int n = rows_of<X>;
  if constexpr (4 * cols_of<X> > n) {
    auto&& turned = x.t();
    auto column = own_row(team, turned);
    unblocked::substitute(a, lower, unit, conjugate, column);
    LG_UNROLL(1)
    for (int i = 0; i < n; ++i)
      if (team.lane < cols_of<X>) x(i, team.lane) = column.at[i];
  } else {
    const int own = team.lane;
    LG_UNROLL_BY(1)
    for (int j = 0; j < cols_of<X>; ++j) {
      E value = own < n ? x(own, j) : E{};
      LG_UNROLL_BY(1)
      for (int step = 0; step < n; ++step) {
        const int i = lower ? step : n - 1 - step;
        const E sum = from_lane<Team::lanes>(value, i);
        const E solved = unit ? sum : Divisor<E>(conj_if(conjugate, a(i, i)))(sum);
        if (own == i) value = solved;
        else if (own < n && (own > i) == lower) value = minus_product(value, conj_if(conjugate, a(own, i)), solved);
      }
      if (own < n) x(own, j) = value;
    }
  }
  __syncwarp();
}

// Reads pivots, with harmless ones in the place of those that no factorisation gives.
template <class P> struct Mended {
  P& pivots;
  LG_INLINE auto operator()(Index k, Index) const {
    const auto row = pivots(k, 0);
    return row > k && row <= P::rows ? row : decltype(row)(k + 1);
  }
  LG_INLINE bool has_changes() const {
    bool found = false;
    for (int k = 0; k < P::rows; ++k) found |= (*this)(k, 0) != pivots(k, 0);
    return found;
  }
};

// As unblocked::permute.
template <class P, class X> LG_DEVICE_INLINE void permute(const auto& team, P& pivots, bool undo, X&& x) {
  team.each(cols_of<X>, [&](int j) LG_INLINE_LAMBDA {
    unblocked::permute(Mended<P>{pivots}, undo, Column<std::remove_reference_t<X>>{x, j});
  });
}

}  // namespace lg::team
