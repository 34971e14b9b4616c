// Singular values by reduction to a bidiagonal matrix and the implicit QR iteration of Golub and Kahan. As in jacobi.h,
// a lane that has converged is left as it is.
#pragma once

#include "tridiagonal.h"

namespace lg::unblocked {

// The rotation that turns (f, g) into (length, 0), or none outside `mask` and where the squares would lose digits.
template <class R> struct Givens {
  LG_INLINE Givens(R f, R g, auto mask) {
    const R square = plus_product(f * f, g, g), root = square_root(square), over = 1 / root;
    const auto turns = mask & (square > Limits<R>::min() / Limits<R>::epsilon());
    cosine = turns ? f * over : splat<R>(1), sine = turns ? g * over : R{}, length = turns ? root : f;
  }
  R cosine, sine, length;
};

// The iteration on a diagonal d and a superdiagonal e, of norm about 1. It calls rotate(i, left, right) with the
// rotations of the vectors i and i + 1.
template <class D, class S, class F> class BidiagonalQR {
  using R = Element<D>;
  // The block that is not yet diagonal: its first row, with the two elements there, and its extreme diagonal elements.
  struct Block {
    R start, corner, beside, least, most;
  };

 public:
  LG_INLINE BidiagonalQR(D& d, S e, F rotate) : d_(d), e_(e), rotate_(rotate) {}

  // The status is 1 where it did not converge.
  LG_INLINE R run() const {
    // With zeros on the diagonal, a sweep may split off only the first row of its block.
    const int limit = most_sweeps + d_.rows;
    R status{};
    for (Index bottom = d_.rows - 1; bottom > 0; --bottom)
      for (int sweeps = 0;; ++sweeps) {
        const Block block = block_above(bottom, sweeps);
        const auto goes_on = block.start < splat<R>(bottom);
        if (sweeps == limit) status = goes_on ? splat<R>(1) : status;
        if (sweeps == limit || !any(goes_on)) break;
        sweep(bottom, block);
      }
    return status;
  }

 private:
  LG_INLINE Block block_above(Index bottom, int sweeps) const {
    Block block{R{}, d_(0, 0), e_(0), magnitude(d_(0, 0)), magnitude(d_(0, 0))};
    for (Index i = 1; i <= bottom; ++i) {
      // Between equal values, a sweep leaves a few rounding errors there.
      const auto splits = is_negligible(e_(i - 1) / 16, d_(i - 1, 0), d_(i, 0), sweeps);
      const R size = magnitude(d_(i, 0));
      block.start = splits ? splat<R>(i) : block.start, block.corner = splits ? d_(i, 0) : block.corner;
      if (i < bottom) block.beside = splits ? e_(i) : block.beside;
      block.least = splits | (size < block.least) ? size : block.least;
      block.most = splits | (size > block.most) ? size : block.most;
    }
    return block;
  }

  // The smaller singular value of the last 2×2 block. A zero on the diagonal would stop a shift, and needs none.
  LG_INLINE R shift_for(Index bottom, const Block& block) const {
    const R f = magnitude(d_(bottom - 1, 0)), h = magnitude(d_(bottom, 0)), g = e_(bottom - 1);
    const R twice_larger = square_root((f + h) * (f + h) + g * g) + square_root((f - h) * (f - h) + g * g);
    return block.least > Limits<R>::epsilon() * (block.most + magnitude(block.beside)) ? 2 * f * h / twice_larger : R{};
  }

  LG_INLINE void sweep(Index bottom, const Block& block) const {
    const R shift = shift_for(bottom, block);
    const R head = shift == 0 ? block.corner : block.corner - shift * (shift / block.corner);
    R f{}, g{};
    for (Index i = 0; i < bottom; ++i) {
      const auto inside = splat<R>(i) >= block.start, is_first = splat<R>(i) == block.start;
      if (lane_count<R> == 1 && !any(inside)) continue;
      const Givens<R> right(is_first ? head : f, is_first ? block.beside : g, inside);
      if (i) e_(i - 1) = is_first ? R{} : inside ? right.length : e_(i - 1);
      const R above = right.cosine * e_(i) - right.sine * d_(i, 0), next = right.cosine * d_(i + 1, 0);
      const Givens<R> left(plus_product(right.sine * e_(i), right.cosine, d_(i, 0)), right.sine * d_(i + 1, 0), inside);
      d_(i, 0) = left.length, d_(i + 1, 0) = left.cosine * next - left.sine * above;
      f = plus_product(left.sine * next, left.cosine, above);
      if (i + 1 < bottom) g = left.sine * e_(i + 1), e_(i + 1) *= left.cosine;
      rotate_(i, left, right);
    }
    e_(bottom - 1) = f;
  }

  D& d_;
  S e_;
  F rotate_;
};

// Turns the diagonal of a bidiagonal matrix into its sorted singular values, and the columns of u and w with it.
template <class D, class U, class W> LG_INLINE auto diagonalise(D&& values, auto beside, U&& u, W&& w, bool vectors) {
  using R = Element<D>;
  const auto rotate = [&](Index i, const Givens<R>& left, const Givens<R>& right) LG_INLINE_LAMBDA {
    if (vectors) rotate_columns(u, i, left.cosine, -left.sine), rotate_columns(w, i, right.cosine, -right.sine);
  };
  const R status = BidiagonalQR(values, beside, rotate).run();
  for (Index j = 0; j < values.rows; ++j) {
    for (Index i = 0; i < w.rows && vectors; ++i) w(i, j) = select(values(j, 0) < 0, Element<W>{} - w(i, j), w(i, j));
    values(j, 0) = magnitude(values(j, 0));
  }
  sort(values, true, [&](auto mask, Index i, Index j) LG_INLINE_LAMBDA {
    if (vectors) swap_columns(u, mask, i, j), swap_columns(w, mask, i, j);
  });
  return status;
}

// As jacobi_svd, where u and w start as identities.
template <class A, class S, class U, class W>
LG_INLINE auto bidiagonal_svd(A&& a, S&& values, U&& u, W&& w, bool vectors) {
  using E = Element<A>;
  using R = Real<E>;
  const Index n = a.cols;
  for (Index k = 0; k < n; ++k) {
    const E down = make_reflector(a, k, k);
    reflect(a, k, k, conj_if(true, down), a, k + 1), values(k, 0) = real(a(k, k));
    if (vectors) u(k, k) = down;
    if (k + 1 == n) break;
    const E across = make_reflector(a.t(), k + 1, k);
    reflect(a.t(), k + 1, k, conj_if(true, across), a.t(), k + 1);
    if (vectors) w(k + 1, k + 1) = across;
  }
  if (vectors) accumulate(a, 0, n, u), accumulate(a.t(), 1, n - 1, w);
  const auto superdiagonal = [&](Index i) LG_INLINE_LAMBDA -> R& { return *reinterpret_cast<R*>(&a(i, i + 1)); };
  return diagonalise(values, superdiagonal, u, w, vectors);
}

// The decomposition of a tall matrix, which is overwritten. w is the conjugate of V.
template <class A, class S, class U, class W> LG_INLINE auto tall_svd(A&& a, S&& values, U&& u, W&& w, bool vectors) {
  const Real<Element<A>> scale = normalise(a);
  if (vectors) identity(u), identity(w);
  const Real<Element<A>> status =
      a.cols <= largest_for_jacobi ? jacobi_svd(a, values, u, w, vectors) : bidiagonal_svd(a, values, u, w, vectors);
  LG_EACH(A, j, 0, a.cols, values(j, 0) *= scale);
  const auto failed = (status != 0) | (scale != scale);
  if (vectors) spoil(u, failed), spoil(w, failed);
  return status;
}

// A wide matrix is decomposed as its transpose.
LG_INLINE auto svd(auto&& a, auto&& values, auto&& u, auto&& vh, bool vectors) {
  return a.rows >= a.cols ? tall_svd(a, values, u, vh.t(), vectors) : tall_svd(a.t(), values, vh.t(), u, vectors);
}

}  // namespace lg::unblocked
