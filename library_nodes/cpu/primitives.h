// The primitives for any size. Arguments come in the order of the node's connectors, inputs
// first, and then its options, as in pure/small.h.
#pragma once

#include "../common/status.h"
#include "../pure/reduce.h"
#include "engine.h"

namespace lg {

template <class T> class Primitives {
 public:
  using In = const Stack<const T>&;
  using Out = const Stack<T>&;
  using Reals = const Stack<Real<T>>&;
  using Pivots = const Stack<const int>&;
  using Ints = const Stack<int>&;

  Primitives(const Engine<T>& engine, const ErrorContext& context, Dims batch)
      : engine_(engine), context_(context), batch_(batch) {}

  void getrf(In a, Out lu, Ints pivots, Ints status) const
    requires Inexact<T>;
  void getrs(In lu, In b, Pivots pivots, Out x, Ints status, bool trans, bool conjugate, bool test_diagonal) const
    requires Inexact<T>;
  void getri(In lu, Pivots pivots, Out x, Ints status) const
    requires Inexact<T>;
  void potrf(In a, Out factor, Ints status, bool upper, bool clean) const
    requires Inexact<T>;
  void potrs(In factor, In b, Out x, Ints status, bool upper, bool test_diagonal) const
    requires Inexact<T>;
  void trsm(In a, In b, Out x, Ints status, bool lower, bool unit, bool trans, bool conjugate, bool right) const
    requires Inexact<T>;
  void lu_slogdet(In lu, Pivots pivots, Out sign, Reals logarithm) const
    requires Inexact<T>;
  void trtri(In a, Out x, Ints status, bool lower) const
    requires Inexact<T>;
  void nonzero(In diagonal, Out copied, Ints status) const
    requires Inexact<T>;
  void lu_det(In lu, Pivots pivots, Out det) const
    requires Inexact<T>;
  void lu_adjugate(In lu, Pivots pivots, Out x) const
    requires Inexact<T>;
  void geqrf(In a, Out packed, Out tau) const
    requires Inexact<T>;
  void qr(In a, Out q, Out r, bool vectors) const
    requires Inexact<T>;
  void eigh(In a, Reals values, Out v, Ints status, bool upper, bool vectors) const
    requires Inexact<T>;
  void svd(In a, Reals values, Out u, Out vh, Ints status, bool vectors) const
    requires Inexact<T>;
  void eye_like(In like, Out x) const;
  void matmul(In a, In b, Out c, bool trans_a, bool trans_b, bool conj_a, bool conj_b, T alpha, T beta) const;
  void matmul(In a, In b, In addend, Out c, bool trans_a, bool trans_b, bool conj_a, bool conj_b, T alpha,
              T beta) const;
  void structured_matmul(In a, In b, Out c, bool trans_a, bool trans_b, bool conj_a, bool conj_b, T alpha, T beta,
                         bool lower_a, bool upper_a, bool lower_b, bool upper_b, bool symmetric, bool hermitian) const;
  void geam(In a, Out c, bool trans, T alpha, T beta) const;
  void geam(In a, In b, Out c, bool trans, T alpha, T beta) const;
  void syrk(In a, Out c, bool trans, bool conjugate) const;

  static void transpose(const T* from, T* to, AxisList axes, bool conjugate);
  static void reduce(reduction::Common op, const ErrorContext& context, const T* in, T* out, AxisList kept,
                     AxisList folded, reduction::Start<T> init);

 protected:
  const Decomposer<T>& decomposer(In a) const { return *engine_.decomposer(a.first.rows * a.first.cols); }
  // The pure QR has blocks, so it serves at any size for which the pure engine was chosen.
  const Decomposer<T>& qr_decomposer(const Engine<T>& chosen, In a) const {
    return chosen.is_pure() ? *chosen.decomposer(0) : decomposer(a);
  }
  template <class F> bool in_lanes(Index largest, Dims sides, F body) const;
  template <class F> void each_entry(Out result, Ints status, double terms, F body) const;

  const Engine<T>& engine_;
  const ErrorContext& context_;
  Dims batch_;
};

// Few programs need the next two, so each is built as a library of its own.
template <class T> class Bands : Primitives<T> {
 public:
  using Base = Primitives<T>;
  using Base::Base, typename Base::In, typename Base::Out, typename Base::Pivots, typename Base::Ints;

  void gbtrf(In a, Out lu, Ints pivots, Ints status) const;
  void gbtrs(In lu, In b, Pivots pivots, Out x, Ints status, Index lower, bool trans) const;
  void gbtri(In lu, Pivots pivots, Out x, Ints status, Index lower) const;
  void pbtrf(In a, Out factor, Ints status) const;

 private:
  using Base::batch_, Base::context_, Base::each_entry;
  template <class F> bool in_lanes(Index rows, Index width, F body) const;
  bool are_valid(Pivots pivots, Index lower) const;
};

template <class T> class MatrixFunctions : Primitives<T> {
 public:
  using Base = Primitives<T>;
  using Base::Base, typename Base::In, typename Base::Out, typename Base::Ints;
  using Complexes = const Stack<Complex<Real<T>>>&;

  void expm(In a, Out x) const;
  void ldl(In a, Out lu) const;
  void balance(In a, Out scales) const;
  void schur(In a, Out t, Out z, Ints count, Ints status, Index first) const;
  void eig(In a, Complexes values, Complexes v, Ints status, bool vectors) const;
  void trfun(In t, Out x, Ints status, bool logarithm) const;
  void trsyl(In s, In t, In c, Out x, Ints status, bool discrete) const;
  void commutator(In t, In e, Out x, Ints status, bool trans) const;
  void riccati(In a, In b, In q, In r, In s, Out x, Ints status, bool discrete) const;

 private:
  using Base::batch_, Base::context_, Base::each_entry;
};

}  // namespace lg
