// The primitives on GPU arrays of any size, called from the host as those in cpu/primitives.h are.
// The calls only queue work, and don't wait for it.
#pragma once

#include "../common/status.h"

namespace lg::cuda {

template <class T> struct Batch;

// What a batch of small decompositions runs on: what suits its sizes, a block of threads for each, or the libraries.
enum class Use { automatic, blocks, cuSolverDn, cuBLAS };

// The primitives that exist for integers too.
template <class T> class Products {
 public:
  using In = const Stack<const T>&;
  using Out = const Stack<T>&;

  Products(Use use, const lg::ErrorContext& context, Dims batch) : use_(use), context_(context), batch_(batch) {}

  void matmul(In a, In b, Out c, bool trans_a, bool trans_b, bool conj_a, bool conj_b, T alpha, T beta) const;
  void matmul(In a, In b, In addend, Out c, bool trans_a, bool trans_b, bool conj_a, bool conj_b, T alpha,
              T beta) const;
  void structured_matmul(In a, In b, Out c, bool trans_a, bool trans_b, bool conj_a, bool conj_b, T alpha, T beta, bool,
                         bool, bool, bool, bool symmetric, bool hermitian) const;

 protected:
  template <class S> Batch<S> all(const Stack<S>& stack) const;

  Use use_;
  const lg::ErrorContext& context_;
  Dims batch_;
};

template <class T> class Primitives : public Products<T> {
 public:
  using In = const Stack<const T>&;
  using Out = const Stack<T>&;
  using Reals = const Stack<Real<T>>&;
  using Pivots = const Stack<const int>&;
  using Ints = const Stack<int>&;
  using Products<T>::Products;

  void getrf(In a, Out lu, Ints pivots, Ints status) const;
  // getrf and getrs in one, which saves launches. A `b` that has no data stands for the identity.
  void solve(In a, In b, Out x) const;
  void getrs(In lu, In b, Pivots pivots, Out x, Ints status, bool trans, bool conjugate, bool test_diagonal) const;
  void getri(In lu, Pivots pivots, Out x, Ints status) const;
  void potrf(In a, Out factor, Ints status, bool upper, bool clean) const;
  void potrs(In factor, In b, Out x, Ints status, bool upper, bool test_diagonal) const;
  void trsm(In a, In b, Out x, Ints status, bool lower, bool unit, bool trans, bool conjugate, bool right) const;
  void trtri(In a, Out x, Ints status, bool lower) const;
  void nonzero(In diagonal, Out copied, Ints status) const;
  void lu_slogdet(In lu, Pivots pivots, Out sign, Reals logarithm) const;
  void lu_det(In lu, Pivots pivots, Out det) const;
  void lu_adjugate(In lu, Pivots pivots, Out x) const;
  void geqrf(In a, Out packed, Out tau) const;
  void qr(In a, Out q, Out r, bool vectors) const;
  void eigh(In a, Reals values, Out v, Ints status, bool upper, bool vectors) const;
  void svd(In a, Reals values, Out u, Out vh, Ints status, bool vectors) const;
  void eye_like(In like, Out x) const;
  void geam(In a, Out c, bool trans, T alpha, T beta) const;
  void geam(In a, In b, Out c, bool trans, T alpha, T beta) const;
  void syrk(In a, Out c, bool trans, bool conjugate) const;
  void transpose(In a, Out c, bool conjugate) const;

 private:
  using Products<T>::all, Products<T>::use_, Products<T>::context_, Products<T>::batch_;

  void solve_with_lu(Batch<const T> lu, Batch<const T> b, Pivots pivots, Out x, Ints status, bool trans,
                     bool test_diagonal) const;
  bool is_for_threads(In a) const;
  bool is_for_blocks(In a) const;
  bool factorise_here(In a, Batch<T> work, Batch<T> tau, Batch<T> q) const;
  void decompose(In a, Batch<T> work, Batch<Real<T>> s, Batch<T> u, Batch<T> vh, int* statuses) const;
};

}  // namespace lg::cuda
