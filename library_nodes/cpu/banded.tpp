// Band matrices over a batch.
#pragma once

#include "../pure/banded.h"
#include "primitives.tpp"

namespace lg {

namespace shared {

inline bool valid(Matrix<const int> pivots, Index lower) {
  int invalid = 0;
#pragma omp simd reduction(| : invalid)
  for (Index k = 0; k < pivots.rows; ++k)
    invalid |= (pivots(k, 0) <= k) | (pivots(k, 0) > std::min(k + 1 + lower, pivots.rows));
  return !invalid;
}

}  // namespace shared

// Lanes hide the wait from each row to the next, as long as a group's bands stay in the cache.
constexpr Index largest_band_in_lanes = 1 << 15;

template <class T> template <class F> bool Bands<T>::in_lanes(Index rows, Index width, F body) const {
  const Index area = rows * width;
  if (area == 0 || area > largest_band_in_lanes || 2 * volume(batch_) <= small::Many<T>::lanes) return false;
  small::AnySize<T>::sweep(context_, batch_, area, area * (8.0 + width), body);
  return true;
}

template <class T> bool Bands<T>::are_valid(Pivots pivots, Index lower) const {
  for (Index entry = 0; entry < volume(batch_); ++entry)
    if (!context_.require(shared::valid(pivots.at(batch_, entry), lower), LG_BAD_PIVOTS)) return false;
  return true;
}

template <class T> void Bands<T>::gbtrf(In a, Out lu, Ints pivots, Ints status) const {
  const Index n = a.first.rows, lower = lu.first.cols - a.first.cols;
  if (in_lanes(n, lu.first.cols, [&](auto& group) {
        auto factors = group.blank(lu);
        auto swaps = group.blank(pivots), code = group.blank(status);
        code(0, 0) = banded::gbtrf(group.load(a), factors, swaps, lower);
        group.store(swaps, pivots), group.finish(factors, lu, code, status);
      }))
    return;
  each_entry(lu, status, 1.0 * n * (lower + 8) * a.first.cols, [&](const Engine<T>&, auto at) -> Index {
    return n ? banded::gbtrf(at(a), at(lu), at(pivots), lower) : 0;
  });
}

template <class T> void Bands<T>::gbtrs(In lu, In b, Pivots pivots, Out x, Ints status, Index lower, bool trans) const {
  const Index n = x.first.rows;
  if (!are_valid(pivots, lower) ||
      in_lanes(x.first.cols ? n : 0, std::max(lu.first.cols, x.first.cols), [&](auto& group) {
        auto factors = group.load(lu), out = group.load(b);
        auto code = group.blank(status);
        code(0, 0) = banded::first_zero(factors, lower);
        banded::gbtrs(factors, group.load(pivots), out, lower, trans);
        group.finish(out, x, code, status);
      }))
    return;
  each_entry(x, status, 8.0 * n * lu.first.cols * x.first.cols, [&](const Engine<T>&, auto at) -> Index {
    copy(at(b), at(x));
    if (!x.first.empty()) banded::gbtrs(at(lu), at(pivots), at(x), lower, trans);
    return banded::first_zero(at(lu), lower);
  });
}

template <class T> void Bands<T>::gbtri(In lu, Pivots pivots, Out x, Ints status, Index lower) const {
  const Index n = x.first.rows;
  if (!are_valid(pivots, lower) || in_lanes(n, x.first.cols, [&](auto& group) {
        auto factors = group.load(lu), out = group.blank(x);
        auto code = group.blank(status);
        code(0, 0) = banded::first_zero(factors, lower);
        banded::gbtri(factors, group.load(pivots), out, lower);
        group.finish(out, x, code, status);
      }))
    return;
  each_entry(x, status, 2.0 * n * (lower + 8) * x.first.cols, [&](const Engine<T>&, auto at) -> Index {
    banded::gbtri(at(lu), at(pivots), at(x), lower);
    return banded::first_zero(at(lu), lower);
  });
}

template <class T> void Bands<T>::pbtrf(In a, Out factor, Ints status) const {
  const Index n = a.first.rows, width = a.first.cols;
  if (in_lanes(n, width, [&](auto& group) {
        auto out = group.load(a);
        auto code = group.blank(status);
        code(0, 0) = banded::pbtrf(out, group.blank(factor).data);
        group.finish(out, factor, code, status);
      }))
    return;
  each_entry(factor, status, 1.0 * n * (width + 8) * width, [&](const Engine<T>&, auto at) -> Index {
    const Workspace<T> row(width);
    copy(at(a), at(factor));
    return banded::pbtrf(at(factor), row.data());
  });
}

}  // namespace lg
