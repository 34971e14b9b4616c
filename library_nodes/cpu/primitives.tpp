// Batches, statuses and the algorithms that need nothing but an engine.
#pragma once

#include "../pure/any_size.h"
#include "../pure/blocked.h"
#include "primitives.h"

namespace lg {

namespace shared {

inline bool valid(Matrix<const int> pivots) {
  for (Index k = 0; k < pivots.rows; ++k)
    if (pivots(k, 0) <= k || pivots(k, 0) > pivots.rows) return false;
  return true;
}

template <class T> Index first_zero(Matrix<const T> a) {
  for (Index k = 0; k < a.rows; ++k)
    if (a(k, k) == T{}) return k + 1;
  return 0;
}

template <class T> void set_identity(Matrix<T> a) {
  fill(a, T{});
  for (Index k = 0; k < std::min(a.rows, a.cols); ++k) a(k, k) = splat<T>(1);
}

template <class T> auto determinant(Matrix<const T> lu, Matrix<const int> pivots) {
  unblocked::Determinant<T> result;
  for (Index k = 0; k < lu.rows; ++k) result.multiply(lu(k, k), pivots(k, 0) != k + 1);
  return result;
}

// x = b, and then steps(permute, substitute), where those two act on x. A small x is staged once for all of them.
template <class T, class F> void solve(const Engine<T>& engine, Matrix<const T> b, Matrix<T> x, F steps) {
  using Pivots = Matrix<const int>;
  if (x.empty()) return;
  if (!engine.is_pure() || !blocked::Solver<T>::is_medium(x)) {
    copy(b, x);
    return steps([&](Pivots pivots, bool undo) { blocked::permute_rows(x, pivots, 0, x.rows, undo); },
                 [&](Matrix<const T> a, bool lower, bool unit) { engine.trsm(a, lower, unit, x); });
  }
  blocked::Solver<T>::share_columns(x, [&](Index left, Index right) {
    medium::staged(b.col_range(left, right), x.col_range(left, right), [&](Matrix<T> rows) {
      const auto permute = [&](Pivots pivots, bool undo) {
        for (Index step = 0; step < rows.rows; ++step) {
          const Index k = undo ? rows.rows - 1 - step : step;
          if (pivots(k, 0) - 1 != k) medium::swap_rows(rows, k, pivots(k, 0) - 1);
        }
      };
      steps(permute, [&](Matrix<const T> a, bool lower, bool unit) { medium::substitute(a, lower, unit, rows); });
    });
  });
}

// Solves x U = I for the upper triangle of u. A band of rows of the inverse is zero left of the diagonal.
template <class T> void invert_upper(const Engine<T>& engine, Matrix<const T> u, Matrix<T> x) {
  const Index n = u.rows, band = std::max<Index>(64, n / 128 * 16);
  set_identity(x);
  for (Index top = 0; top < n; top += band)
    engine.trsm(u.block(top, top, n - top, n - top).t(), true, false,
                x.block(top, top, std::min(band, n - top), n - top).t());
}

// Solves x U = I and then x L = x, all in level-3 calls, which LAPACK's getri is not.
template <class T> void invert(const Engine<T>& engine, Matrix<const T> lu, Matrix<const int> pivots, Matrix<T> x) {
  invert_upper(engine, lu, x);
  engine.trsm(lu.t(), false, true, x.t());
  blocked::permute_rows(x.t(), pivots, 0, x.rows, true);
}

// Copies a square matrix, or with `clean` its lower triangle, with zeros above.
template <class T> void copy_lower(Matrix<const T> from, Matrix<T> to, bool clean) {
  constexpr Index band = 16;
  const Index n = to.rows;
  if (!clean) return copy(from, to);
  const bool flip = std::abs(to.down) < std::abs(to.across);
  share(pieces_of(n, band), 1.0 * n * n, [=](Index first, Index last) {
    for (Index begin = first * band; begin < std::min(last * band, n); begin += band) {
      const Index end = std::min(begin + band, n), top = begin, left = flip ? begin : 0, bottom = flip ? n : end;
      copy(from.block(top, left, bottom - top, end - left), to.block(top, left, bottom - top, end - left));
      for (Index k = begin; k < end; ++k)
        flip ? clear(&to(0, k), k, to.down) : clear(&to(k, k) + to.across, n - k - 1, to.across);
    }
  });
}

// Completes a symmetric or Hermitian matrix from its lower triangle.
template <class T> void mirror(Matrix<T> a, bool conjugate) {
  share(pieces_of(a.rows, copying::tile), 0.5 * a.rows * a.rows, [=](Index first, Index last) {
    for (Index top = first * copying::tile; top < std::min(last * copying::tile, a.rows); top += copying::tile) {
      const Index height = std::min(copying::tile, a.rows - top);
      copy(a.block(top, 0, height, top).t().conj(conjugate), a.block(0, top, top, height));
      unblocked::mirror(a.block(top, top, height, height), conjugate);
    }
  });
}

}  // namespace shared

// The largest sides for which one matrix per vector lane beats one at a time.
constexpr Index largest_in_lanes = 48, largest_product_in_lanes = 8;

// Runs body(group) over the batch and returns true, if these are many small matrices for the pure engine.
template <class T> template <class F> bool Primitives<T>::in_lanes(Index largest, Dims sides, F body) const {
  const auto [least, most] = std::minmax(sides);
  if (least == 0 || most > largest || 2 * volume(batch_) <= small::Many<T>::lanes || !engine_.is_pure()) return false;
  small::AnySize<T>::sweep(context_, batch_, most * most, most * most * (8.0 + most), body);
  return true;
}

// Calls body(engine, at) for every entry, where at(stack) is the entry's matrix. It returns the status.
template <class T>
template <class F>
void Primitives<T>::each_entry(Out result, Ints status, double terms, F body) const {
  const Index count = volume(batch_);
  const Engine<T>& engine = engine_.choose(count, multiply_adds<T>(terms));
  const double work = multiply_adds<T>(terms) + 4.0 * result.first.rows * result.first.cols + 50;
  // With few matrices, the threads are more use inside each one.
  const bool across_batch = engine.runs_side_by_side(multiply_adds<T>(terms)) && count >= threads_for(count * work);
  share(context_, count, across_batch ? count * work : 0, [&](Index first, Index last) {
    for (Index entry = first; entry < last; ++entry) {
      const auto at = [&](const auto& stack) LG_INLINE_LAMBDA { return stack.at(batch_, entry); };
      const Index code = body(engine, at);
      if (status.first.data) *at(status).data = code;
      if constexpr (Inexact<T>)
        if (context_.fails(code)) context_.report(code, batch_, entry), fill(at(result), not_a_number<T>());
    }
  });
}

template <class T>
void Primitives<T>::getrf(In a, Out lu, Ints pivots, Ints status) const
  requires Inexact<T>
{
  const Index rows = lu.first.rows, cols = lu.first.cols, steps = std::min(rows, cols);
  if (in_lanes(largest_in_lanes, {rows, cols}, [&](auto& group) {
        auto factors = group.load(a);
        auto swaps = group.blank(pivots), code = group.blank(status);
        small::getrf(factors, swaps, code);
        group.store(swaps, pivots), group.finish(factors, lu, code, status);
      }))
    return;
  each_entry(lu, status, 1.0 * rows * cols * steps / 3, [&](const Engine<T>& engine, auto at) -> Index {
    const Matrix<T> out = at(lu);
    if (out.empty()) return 0;
    const Workspace<int> swaps(steps);
    const Index code = engine.getrf(at(a), out, swaps.data());
    copying::by_element<int>(swaps.column_major(steps, 1), at(pivots));
    return code;
  });
}

template <class T>
void Primitives<T>::getrs(In lu, In b, Pivots pivots, Out x, Ints status, bool trans, bool conjugate,
                          bool test_diagonal) const
  requires Inexact<T>
{
  const Index n = x.first.rows;
  if (in_lanes(largest_in_lanes, {n, x.first.cols}, [&](auto& group) {
        auto factors = group.load(lu), out = group.load(b);
        auto code = group.blank(status);
        small::getrs(factors, group.load(pivots), out, code, trans, conjugate, test_diagonal);
        group.finish(out, x, code, status);
      }))
    return;
  each_entry(x, status, 1.0 * n * n * x.first.cols, [&](const Engine<T>& engine, auto at) -> Index {
    if (!shared::valid(at(pivots))) return bad_pivots;
    const Matrix<const T> factors = at(lu).t(trans).conj(conjugate);
    shared::solve(engine, at(b), at(x), [&](auto permute, auto substitute) {
      if (!trans) permute(at(pivots), false);
      substitute(factors, true, !trans), substitute(factors, false, trans);
      if (trans) permute(at(pivots), true);
    });
    return test_diagonal ? shared::first_zero(factors) : 0;
  });
}

template <class T>
void Primitives<T>::getri(In lu, Pivots pivots, Out x, Ints status) const
  requires Inexact<T>
{
  const Index n = x.first.rows;
  if (in_lanes(largest_in_lanes, {n}, [&](auto& group) {
        auto factors = group.load(lu), out = group.blank(x);
        auto code = group.blank(status);
        small::getri(factors, group.load(pivots), out, code);
        group.finish(out, x, code, status);
      }))
    return;
  each_entry(x, status, 2.0 * n * n * n / 3, [&](const Engine<T>& engine, auto at) -> Index {
    if (!shared::valid(at(pivots))) return bad_pivots;
    shared::invert(engine, at(lu), at(pivots), at(x));
    return shared::first_zero(at(lu));
  });
}

template <class T>
void Primitives<T>::potrf(In a, Out factor, Ints status, bool upper, bool clean) const
  requires Inexact<T>
{
  const Index n = factor.first.rows;
  if (in_lanes(largest_in_lanes, {n}, [&](auto& group) {
        auto out = group.load(a);
        auto code = group.blank(status);
        small::potrf(out, code, upper, clean);
        group.finish(out, factor, code, status);
      }))
    return;
  each_entry(factor, status, 1.0 * n * n * n / 6, [&](const Engine<T>& engine, auto at) -> Index {
    if (n == 0) return 0;
    const Matrix<T> out = at(factor).t(upper);
    shared::copy_lower(at(a).t(upper), out, clean);
    const Index code = engine.potrf_lower(out);
    return code;
  });
}

template <class T>
void Primitives<T>::potrs(In factor, In b, Out x, Ints status, bool upper, bool test_diagonal) const
  requires Inexact<T>
{
  if (in_lanes(largest_in_lanes, {x.first.rows, x.first.cols}, [&](auto& group) {
        auto triangle = group.load(factor), out = group.load(b);
        auto code = group.blank(status);
        small::potrs(triangle, out, code, upper, test_diagonal);
        group.finish(out, x, code, status);
      }))
    return;
  each_entry(x, status, 1.0 * x.first.rows * x.first.rows * x.first.cols, [&](const Engine<T>& engine, auto at) {
    const Matrix<const T> lower = at(factor).t(upper).conj(upper);
    shared::solve(engine, at(b), at(x), [&](auto, auto substitute) {
      substitute(lower, true, false), substitute(lower.t().conj(), false, false);
    });
    return test_diagonal ? shared::first_zero(lower) : 0;
  });
}

template <class T>
void Primitives<T>::trsm(In a, In b, Out x, Ints status, bool lower, bool unit, bool trans, bool conjugate,
                         bool right) const
  requires Inexact<T>
{
  if (in_lanes(largest_in_lanes, {x.first.rows, x.first.cols}, [&](auto& group) {
        auto triangle = group.load(a), out = group.load(b);
        auto code = group.blank(status);
        small::trsm(triangle, out, code, lower, unit, trans, conjugate, right);
        group.finish(out, x, code, status);
      }))
    return;
  each_entry(x, status, 0.5 * a.first.rows * x.first.rows * x.first.cols, [&](const Engine<T>& engine, auto at) {
    const bool flipped = trans != right;
    shared::solve(engine, at(b).t(right), at(x).t(right),
                  [&](auto, auto substitute) { substitute(at(a).t(flipped).conj(conjugate), lower != flipped, unit); });
    return unit ? 0 : shared::first_zero(at(a));
  });
}

template <class T>
void Primitives<T>::lu_slogdet(In lu, Pivots pivots, Out sign, Reals logarithm) const
  requires Inexact<T>
{
  each_entry(sign, {}, 0, [&](const Engine<T>&, auto at) {
    const auto determinant = shared::determinant(at(lu), at(pivots));
    *at(sign).data = determinant.sign();
    *at(logarithm).data = determinant.logarithm();
    return 0;
  });
}

template <class T>
void Primitives<T>::trtri(In a, Out x, Ints status, bool lower) const
  requires Inexact<T>
{
  const Index n = x.first.rows;
  if (in_lanes(largest_in_lanes, {n}, [&](auto& group) {
        auto triangle = group.load(a), out = group.blank(x);
        auto code = group.blank(status);
        small::trtri(triangle, out, code, lower);
        group.finish(out, x, code, status);
      }))
    return;
  each_entry(x, status, 1.0 * n * n * n / 6, [&](const Engine<T>& engine, auto at) {
    shared::invert_upper(engine, at(a).t(lower), at(x).t(lower));
    return shared::first_zero(at(a));
  });
}

template <class T>
void Primitives<T>::nonzero(In diagonal, Out copied, Ints status) const
  requires Inexact<T>
{
  each_entry(copied, status, 0, [&](const Engine<T>&, auto at) {
    Matrix<const T> column = at(diagonal);
    copy(column, at(copied));
    column.across = 0;
    return shared::first_zero(column);
  });
}

template <class T>
void Primitives<T>::lu_det(In lu, Pivots pivots, Out det) const
  requires Inexact<T>
{
  each_entry(det, {}, 0, [&](const Engine<T>&, auto at) {
    return *at(det).data = shared::determinant(at(lu), at(pivots)).value(), 0;
  });
}

template <class T>
void Primitives<T>::lu_adjugate(In lu, Pivots pivots, Out x) const
  requires Inexact<T>
{
  const Index n = x.first.rows;
  each_entry(x, {}, 2.0 * n * n * n / 3, [&](const Engine<T>& engine, auto at) -> Index {
    if (!shared::valid(at(pivots))) return bad_pivots;
    const Matrix<T> out = at(x);
    const T det = shared::determinant(at(lu), at(pivots)).value();
    if (n <= 16 || !std::isnormal(magnitude(det))) return unblocked::adjugate(at(lu), at(pivots), out), 0;
    shared::invert(engine, at(lu), at(pivots), out);
    for_each_element(out, Part::all, [=](Index i, Index j) { out(i, j) = det * out(i, j); });
    return 0;
  });
}

template <class T> void Primitives<T>::eye_like(In, Out x) const {
  each_entry(x, {}, 0, [&](const Engine<T>&, auto at) { return shared::set_identity(at(x)), 0; });
}

template <class T>
void Primitives<T>::matmul(In a, In b, In addend, Out c, bool trans_a, bool trans_b, bool conj_a, bool conj_b, T alpha,
                           T beta) const {
  if (in_lanes(largest_product_in_lanes, {a.first.rows, a.first.cols, c.first.rows, c.first.cols}, [&](auto& group) {
        auto left = group.load(a), right = group.load(b), out = addend.first.data ? group.load(addend) : group.blank(c);
        small::matmul(left, right, out, trans_a, trans_b, conj_a, conj_b, alpha, beta);
        group.store(out, c);
      }))
    return;
  each_entry(c, {}, 1.0 * c.first.rows * c.first.cols * a.first.t(trans_a).cols, [&](const Engine<T>& engine, auto at) {
    if (addend.first.data) copy(at(addend), at(c));
    engine.gemm(alpha, at(a).t(trans_a).conj(conj_a), at(b).t(trans_b).conj(conj_b), beta, at(c));
    return 0;
  });
}

template <class T>
void Primitives<T>::matmul(In a, In b, Out c, bool trans_a, bool trans_b, bool conj_a, bool conj_b, T alpha,
                           T beta) const {
  matmul(a, b, {}, c, trans_a, trans_b, conj_a, conj_b, alpha, beta);
}

template <class T>
void Primitives<T>::structured_matmul(In a, In b, Out c, bool trans_a, bool trans_b, bool conj_a, bool conj_b, T alpha,
                                      T beta, bool lower_a, bool upper_a, bool lower_b, bool upper_b, bool symmetric,
                                      bool hermitian) const {
  if (std::max(c.first.rows, c.first.cols) <= largest_product_in_lanes)
    return matmul(a, b, c, trans_a, trans_b, conj_a, conj_b, alpha, beta);
  const auto part = [](bool lower, bool upper) { return lower || upper ? triangle(lower) : Part::all; };
  const Parts parts{part(lower_a, upper_a), part(lower_b, upper_b), part(symmetric, false)};
  each_entry(c, {}, 0.5 * c.first.rows * c.first.cols * a.first.t(trans_a).cols, [&](const Engine<T>& engine, auto at) {
    engine.gemm(alpha, at(a).t(trans_a).conj(conj_a), at(b).t(trans_b).conj(conj_b), beta, at(c), parts);
    if (symmetric) shared::mirror(at(c), hermitian);
    return 0;
  });
}

template <class T> void Primitives<T>::geam(In a, In b, Out c, bool trans, T alpha, T beta) const {
  each_entry(c, {}, 0, [&](const Engine<T>&, auto at) {
    const Matrix<const T> left = at(a).t(trans), right = beta == T{} ? left : at(b);
    const Matrix<T> out = at(c);
    for_each_element(out, Part::all, [=](Index i, Index j) {
      out(i, j) = beta == T{} ? T(alpha * left(i, j)) : T(alpha * left(i, j) + beta * right(i, j));
    });
    return 0;
  });
}

template <class T> void Primitives<T>::geam(In a, Out c, bool trans, T alpha, T beta) const {
  geam(a, {}, c, trans, alpha, beta);
}

template <class T> void Primitives<T>::syrk(In a, Out c, bool trans, bool conjugate) const {
  const Index n = c.first.rows;
  if (in_lanes(2 * largest_product_in_lanes, {a.first.rows, a.first.cols}, [&](auto& group) {
        auto factor = group.load(a), out = group.blank(c);
        small::syrk(factor, out, trans, conjugate);
        group.store(out, c);
      }))
    return;
  each_entry(c, {}, 0.5 * n * a.first.rows * a.first.cols, [&](const Engine<T>& engine, auto at) {
    const Matrix<const T> factor = at(a).t(trans).conj(conjugate && trans);
    const Matrix<T> out = at(c);
    if (factor.empty()) return fill(out, T{}), 0;
    engine.syrk(factor, conjugate, out);
    return shared::mirror(out, conjugate), 0;
  });
}

template <class T> void Primitives<T>::transpose(const T* from, T* to, AxisList axes, bool conjugate) {
  copy_axes(from, to, axes, conjugate);
}

template <class T>
void Primitives<T>::reduce(reduction::Common op, const ErrorContext& context, const T* in, T* out, AxisList kept,
                           AxisList folded, reduction::Start<T> init) {
  switch (op) {
    case reduction::Common::Sum: return reduction::reduce<reduction::Sum>(context, in, out, kept, folded, init);
    case reduction::Common::Max: return reduction::reduce<reduction::Max>(context, in, out, kept, folded, init);
    case reduction::Common::Min: return reduction::reduce<reduction::Min>(context, in, out, kept, folded, init);
  }
}

}  // namespace lg
