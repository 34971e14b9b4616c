// The primitives on tiles. Arguments come in the order of the node's connectors, inputs first;
// an input that the node overwrites arrives in its output.
#pragma once

#include "bidiagonal.h"
#include "tile.h"

namespace lg {

// Flags that these kernels read at compile time and the large ones at run time.
template <bool Value> using Flag = std::bool_constant<Value>;
// Graphs that version 0.1.0 expanded and saved spell them so.
using Yes = Flag<true>;
using No = Flag<false>;

}  // namespace lg

namespace lg::small {

using unblocked::Element;

template <bool Wanted, class M> LG_INLINE decltype(auto) transposed_if(std::bool_constant<Wanted>, M& matrix) {
  if constexpr (Wanted) return matrix.t();
  else return (matrix);
}
template <class E> LG_INLINE Matrix<E> transposed_if(bool wanted, Matrix<E>& matrix) { return matrix.t(wanted); }

template <bool A, bool B> constexpr std::bool_constant<A != B> differ(std::bool_constant<A>, std::bool_constant<B>) {
  return {};
}
constexpr bool differ(bool a, bool b) { return a != b; }

// Replaces pivots that no factorisation gives by harmless ones, and returns their status.
template <class P> LG_INLINE auto sanitise(P& pivots) {
  using R = Element<P>;
  R status{};
  LG_EACH(P, k, 0, pivots.rows, {
    const auto bad = (pivots(k, 0) <= splat<R>(k)) | (pivots(k, 0) > splat<R>(pivots.rows));
    status = bad ? splat<R>(bad_pivots) : status;
    pivots(k, 0) = bad ? splat<R>(k + 1) : pivots(k, 0);
  });
  return status;
}

LG_INLINE void getrf(auto& a, auto& pivots, auto& status) { status(0, 0) = unblocked::getrf(a, pivots); }

LG_INLINE void getrs(auto& lu, auto pivots, auto& x, auto& status, auto trans, bool conjugate, bool test_diagonal) {
  auto& code = status(0, 0) = sanitise(pivots);
  if (test_diagonal) code = code != 0 ? code : unblocked::first_zero(lu);
  auto&& factors = transposed_if(trans, lu);
  if (!trans) unblocked::permute(pivots, false, x);
  unblocked::substitute(factors, true, !trans, conjugate, x);
  unblocked::substitute(factors, false, trans, conjugate, x);
  if (trans) unblocked::permute(pivots, true, x);
}

LG_INLINE void getri(auto& lu, auto pivots, auto& x, auto& status) {
  const auto code = sanitise(pivots);
  status(0, 0) = code != 0 ? code : unblocked::first_zero(lu);
  unblocked::getri(lu, pivots, x);
}

LG_INLINE void potrf(auto& a, auto& status, auto upper, bool clean) {
  auto&& factor = transposed_if(upper, a);
  using A = decltype(factor);
  status(0, 0) = unblocked::potrf(factor);
  if (clean) LG_EACH(A, j, 0, factor.rows, LG_EACH(A, i, 0, j, factor(i, j) = Element<A>{}));
}

LG_INLINE void potrs(auto& a, auto& x, auto& status, auto upper, bool test_diagonal) {
  auto&& factor = transposed_if(upper, a);
  status(0, 0) = test_diagonal ? unblocked::first_zero(a) : Element<decltype(status)>{};
  unblocked::substitute(factor, true, false, upper, x);
  unblocked::substitute(factor.t(), false, false, !upper, x);
}

LG_INLINE void trsm(auto& a, auto& x, auto& status, bool lower, bool unit, auto trans, bool conjugate, auto right) {
  const auto flipped = differ(trans, right);
  status(0, 0) = unit ? Element<decltype(status)>{} : unblocked::first_zero(a);
  unblocked::substitute(transposed_if(flipped, a), lower != flipped, unit, conjugate, transposed_if(right, x));
}

LG_INLINE auto determinant_in(int l, auto& lu, auto& pivots) {
  unblocked::Determinant<decltype(lane(lu(0, 0), l))> determinant;
  for (Index k = 0; k < lu.rows; ++k) determinant.multiply(lane(lu(k, k), l), lane(pivots(k, 0), l) != k + 1);
  return determinant;
}

// The determinants of all lanes at once, and true, if they are real doubles and no product comes near their limits.
template <class A, class E> LG_INLINE bool moderate_determinants(A& lu, auto& pivots, E& det) {
  if constexpr (lane_count<E> == 1 || !std::is_same_v<decltype(lane(det, 0)), double>) {
    return false;
  } else {
    using Moderate = unblocked::Determinant<double>;
    auto are_moderate = det == det;
    det = unblocked::permutation_sign<E>(pivots);
    LG_EACH(A, k, 0, lu.rows, {
      det *= lu(k, k);
      are_moderate &= Moderate::moderate(magnitude(lu(k, k))) & Moderate::moderate(magnitude(det));
    });
    return !any(~are_moderate);
  }
}

LG_INLINE void lu_det(auto& lu, auto& pivots, auto& det) {
  det(0, 0) = Element<decltype(det)>{};
  if (moderate_determinants(lu, pivots, det(0, 0))) return;
  for (int l = 0; l < lane_count<Element<decltype(pivots)>>; ++l)
    set_lane(det(0, 0), l, determinant_in(l, lu, pivots).value());
}

LG_INLINE void lu_adjugate(auto& lu, auto pivots, auto& x) {
  sanitise(pivots);
  unblocked::adjugate(lu, pivots, x);
}

LG_INLINE void lu_slogdet(auto& lu, auto& pivots, auto& sign, auto& logarithm) {
  sign(0, 0) = Element<decltype(sign)>{};
  logarithm(0, 0) = Element<decltype(logarithm)>{};
  using E = Element<decltype(sign)>;
  if constexpr (!is_complex<E>) {
    if (E det{}; moderate_determinants(lu, pivots, det)) {
      sign(0, 0) = det < 0 ? splat<E>(-1) : splat<E>(1);
      for (int l = 0; l < lane_count<E>; ++l) set_lane(logarithm(0, 0), l, std::log(std::abs(lane(det, l))));
      return;
    }
  }
  for (int l = 0; l < lane_count<Element<decltype(pivots)>>; ++l) {
    const auto determinant = determinant_in(l, lu, pivots);
    set_lane(sign(0, 0), l, determinant.sign());
    set_lane(logarithm(0, 0), l, determinant.logarithm());
  }
}

template <class A> LG_INLINE void geqrf(const A& a, A& packed, auto& tau) {
  unblocked::geqrf(packed = a, [&](Index k, Element<A> factor) LG_INLINE_LAMBDA { tau(k, 0) = factor; });
}

template <class A> LG_INLINE void qr(A a, auto& q, auto& r, bool vectors) {
  if (vectors) unblocked::qr(a, q);
  else unblocked::geqrf(a, [](Index, Element<A>) {});
  unblocked::tabulate(r, [&](Index i, Index j) LG_INLINE_LAMBDA { return i <= j ? a(i, j) : Element<A>{}; });
}

template <class A> LG_INLINE void eigh(A a, auto& values, auto& v, auto& status, bool upper, bool vectors) {
  if (upper) unblocked::mirror(a.t(), true);
  status(0, 0) = unblocked::eigh(a, values, v, vectors);
}

LG_INLINE void svd(auto a, auto& values, auto& u, auto& vh, auto& status, bool vectors) {
  status(0, 0) = unblocked::svd(a, values, u, vh, vectors);
}

LG_INLINE void eye_like(auto&, auto& x) { unblocked::identity(x); }

// A function that gives element (i, j) of alpha a b + beta c.
template <class C, class T>
LG_INLINE auto product_terms(auto&& a, auto&& b, C& c, bool conj_a, bool conj_b, T alpha, T beta) {
  return [=, &a, &b, &c](Index i, Index j) LG_INLINE_LAMBDA {
    Element<C> sum = unblocked::dot(a, conj_a, b, conj_b, i, j);
    if (!(alpha == splat<T>(1))) sum = alpha * sum;
    return beta == T{} ? sum : plus_product(sum, beta, c(i, j));
  };
}

// For one real matrix: columns [From, From + W) of c as vectors, and then the rest in narrower ones.
template <Index From, class B, class C, class T> LG_INLINE void by_rows(auto& a, B& b, C& c, T alpha, T beta) {
  constexpr int W = piece_of<T>(C::cols - From);
  Lanes<T, W> rows[B::rows];
  LG_EACH(B, k, 0, B::rows, std::memcpy(rows + k, &b(k, From), sizeof *rows));
  LG_EACH(C, i, 0, C::rows, {
    Lanes<T, W> sum = a(i, 0) * rows[0], old;
    LG_EACH(B, k, 1, B::rows, sum = plus_product(sum, a(i, k), rows[k]));
    if (alpha != 1) sum *= alpha;
    if (beta != 0) std::memcpy(&old, &c(i, From), sizeof old), sum = plus_product(sum, beta, old);
    std::memcpy(&c(i, From), &sum, sizeof sum);
  });
  if constexpr (From + W < C::cols) by_rows<From + W>(a, b, c, alpha, beta);
}

template <class C, class T>
LG_INLINE void matmul(auto& a, auto& b, C& c, auto trans_a, auto trans_b, bool conj_a, bool conj_b, T alpha, T beta) {
  auto&& left = transposed_if(trans_a, a);
  auto&& right = transposed_if(trans_b, b);
  if constexpr (std::is_floating_point_v<Element<C>> && !on_device) {
    if constexpr (C::cols > 1 && !trans_b) {
      return by_rows<0>(left, b, c, alpha, beta);
    } else if constexpr (C::cols > 1) {
      Tile<T, std::remove_cvref_t<decltype(b)>::cols, C::cols> turned;
      unblocked::tabulate(turned, [&](Index i, Index j) LG_INLINE_LAMBDA { return right(i, j); });
      return by_rows<0>(left, turned, c, alpha, beta);
    }
  }
  unblocked::tabulate(c, product_terms(left, right, c, conj_a, conj_b, alpha, beta));
}

// Zeros are not worth skipping here.
LG_INLINE void structured_matmul(auto& a, auto& b, auto& c, auto trans_a, auto trans_b, bool conj_a, bool conj_b,
                                 auto alpha, auto beta, auto...) {
  matmul(a, b, c, trans_a, trans_b, conj_a, conj_b, alpha, beta);
}

template <class T> LG_INLINE void geam(auto& a, auto& c, auto trans, T alpha, T) {
  auto&& left = transposed_if(trans, a);
  unblocked::tabulate(
      c, [&](Index i, Index j) LG_INLINE_LAMBDA { return alpha == splat<T>(1) ? left(i, j) : alpha * left(i, j); });
}

template <class T> LG_INLINE void geam(auto& a, auto& b, auto& c, auto trans, T alpha, T beta) {
  geam(a, c, trans, alpha, beta);
  unblocked::tabulate(c, [&](Index i, Index j) LG_INLINE_LAMBDA { return plus_product(c(i, j), beta, b(i, j)); });
}

LG_INLINE void trtri(auto& a, auto& x, auto& status, bool lower) {
  status(0, 0) = unblocked::first_zero(a);
  eye_like(a, x);
  unblocked::substitute(a, lower, false, false, x);
}

template <class D> LG_INLINE void nonzero(D& diagonal, auto& status) {
  status(0, 0) = Element<decltype(status)>{};
  LG_EACH(D, k, 0, diagonal.rows, unblocked::note_failure(status(0, 0), magnitude(diagonal(k, 0)) == 0, k));
}

template <class C> LG_INLINE void syrk(auto& a, C& c, auto trans, bool conjugate) {
  auto&& tall = transposed_if(trans, a);
  LG_EACH(
      C, i, 0, c.rows,
      LG_EACH(C, j, 0, i + 1, c(i, j) = unblocked::dot(tall, conjugate && trans, tall.t(), conjugate && !trans, i, j)));
  unblocked::mirror(c, conjugate);
}

}  // namespace lg::small
