// The exponential, and the functions of Schur forms and equations in them, over a batch.
#pragma once

#include "../pure/expm.h"
#include "../pure/triangular.h"
#include "decompositions.tpp"

namespace lg {

// Up to this side, an exponential's own loops beat the engine's kernels.
constexpr Index largest_unblocked_exponential = 12;

template <class E> void unblocked_expm(Matrix<E> a) {
  const Workspace<Real<E>> swaps(a.rows);
  const auto multiply = [](Matrix<E> left, Matrix<E> right, Matrix<E> product) {
    unblocked::tabulate(product, [&](Index i, Index j) { return unblocked::dot(left, false, right, false, i, j); });
  };
  exponential::expm(a, multiply, [pivots = swaps.column_major(a.rows, 1)](Matrix<E> lu, Matrix<E> x) {
    unblocked::getrf(lu, pivots), unblocked::permute(pivots, false, x);
    unblocked::substitute(lu, true, true, false, x), unblocked::substitute(lu, false, false, false, x);
  });
}

template <class T> void MatrixFunctions<T>::expm(In a, Out x) const {
  const Index n = a.first.rows;
  if (n && n <= 2 * largest_unblocked_exponential && 2 * volume(batch_) > small::Many<T>::lanes)
    return small::AnySize<T>::sweep(context_, batch_, n * n, 12.0 * n * n * (8 + n), [&](auto& group) {
      auto tile = group.load(a);
      unblocked_expm(tile), group.store(tile, x);
    });
  each_entry(x, {}, 8.0 * n * n * (8 + n), [&](const Engine<T>& engine, auto at) {
    const shared::Staged<T> work(at(a));
    const Workspace<int> pivots(n);
    const auto multiply = [&](Matrix<T> left, Matrix<T> right, Matrix<T> product) {
      engine.gemm(splat<T>(1), left, right, T{}, product);
    };
    const auto solve = [&](Matrix<T> lu, Matrix<T> b) {
      engine.getrf(lu, lu, pivots.data());
      blocked::permute_rows(b, pivots.column_major(n, 1), 0, n);
      engine.trsm(lu, true, true, b), engine.trsm(lu, false, false, b);
    };
    copy(at(a), work.matrix);
    if (n > largest_unblocked_exponential) exponential::expm(work.matrix, multiply, solve);
    else if (n) unblocked_expm(work.matrix);
    return work.save(at(x)), 0;
  });
}

template <class T> void MatrixFunctions<T>::trfun(In t, Out x, Ints status, bool logarithm) const {
  const Index n = t.first.rows;
  each_entry(x, status, 8.0 * n * n * (8 + n),
             [&](const Engine<T>&, auto at) { return n ? Index(triangular::function(at(t), at(x), logarithm)) : 0; });
}

template <class T> void MatrixFunctions<T>::trsyl(In s, In t, In c, Out x, Ints status, bool discrete) const {
  const Index rows = x.first.rows, cols = x.first.cols;
  each_entry(x, status, 4.0 * rows * cols * (16 + rows + cols), [&](const Engine<T>&, auto at) {
    copy(at(c), at(x));
    return x.first.empty() || triangular::sylvester(at(s), at(t), at(x), discrete) ? 0 : Index(Undefined::no_solution);
  });
}

template <class T> void MatrixFunctions<T>::commutator(In t, In e, Out x, Ints status, bool trans) const {
  const Index n = t.first.rows;
  each_entry(x, status, 8.0 * n * n * (8 + n), [&](const Engine<T>&, auto at) {
    copy(at(e), at(x));
    return triangular::commutator(at(t), at(x), trans) ? 0 : Index(Undefined::repeated);
  });
}

}  // namespace lg
