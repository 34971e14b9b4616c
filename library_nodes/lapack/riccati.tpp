// Algebraic Riccati equations, from the stable subspace of the extended pencil (Van Dooren, 1981). That never inverts A
// or R.
#pragma once

#include "schur.tpp"

namespace lg {

namespace scipy {

// H - λ J on the states, the costates and the inputs. J's last columns are zero.
template <class T> class Pencil {
  using In = Matrix<const T>;
  using R = Real<T>;

 public:
  Pencil(In a, In b, In q, In r, In s, bool discrete)
      : n_(a.rows),
        m_(b.cols),
        side_(2 * n_ + m_),
        discrete_(discrete),
        space_(2 * side_ * side_),
        scales_(side_),
        both_(space_.column_major(side_, 2 * side_)),
        h_(both_.col_range(0, side_)),
        j_(both_.col_range(side_, 2 * side_)) {
    const auto put = [&](Matrix<T> to, int row, int column, In from, bool negated = false) {
      const Matrix<T> block = to.block(row * n_, column * n_, from.rows, from.cols);
      copy(from, block), scale(block, splat<T>(negated ? -1 : 1));
    };
    fill(both_, T{});
    put(h_, 0, 0, a), put(h_, 0, 2, b), put(h_, 1, 0, q, true), put(h_, 1, 2, s, true);
    put(h_, 2, 0, s.t().conj()), put(h_, 2, 2, r);
    put(discrete ? j_ : h_, 1, 1, a.t().conj(), !discrete), put(discrete ? j_ : h_, 2, 1, b.t().conj(), discrete);
    for (Index k = 0; k < n_; ++k) j_(k, k) = (discrete ? h_ : j_)(n_ + k, n_ + k) = splat<T>(1);
  }

  bool is_finite() const { return shared::is_finite(both_); }

  // False if there is no stabilising solution.
  bool solve(Matrix<T> x) const {
    const Workspace<T> space(4 * n_ * n_);
    const Matrix<T> z = space.column_major(2 * n_, 2 * n_);
    balance(), drop_inputs();
    return stable_first(z) && slope(z.block(0, 0, n_, n_).t(), z.block(n_, 0, n_, n_).t(), x);
  }

 private:
  // Scales each state by a power of 2, and its costate by the reciprocal, so that the solution stays Hermitian.
  void balance() const {
    scipy::balance(side_, scales_.data(),
                   [&](Index i, Index j) { return i == j ? 0 : magnitude(h_(i, j)) + magnitude(j_(i, j)); });
    for (Index k = 0; k < n_; ++k) {
      scales_[k] = std::ldexp(R(1), (std::ilogb(scales_[k]) - std::ilogb(scales_[n_ + k])) / 2);
      scales_[n_ + k] = 1 / scales_[k];
    }
    unblocked::tabulate(
        both_, [&](Index i, Index j) { return unblocked::times_real(both_(i, j), scales_[j % side_] / scales_[i]); });
  }

  // Rotates the rows so that only the first m involve the inputs.
  void drop_inputs() const {
    static Routine<T> geqrf{lapack, "geqrf"}, ormqr{lapack, is_complex<T> ? "unmqr" : "ormqr"};
    const Workspace<T> tau(m_);
    T* const inputs = &h_(0, 2 * n_);
    if (m_ == 0) return;
    with_workspace(
        h_, [&](T* work, Index size, int* status) { geqrf(side_, m_, inputs, side_, tau.data(), work, size, status); });
    for (T* columns : {h_.data, j_.data})
      with_workspace(h_, [&](T* work, Index size, int* status) {
        ormqr('L', is_complex<T> ? 'C' : 'T', side_, 2 * n_, m_, inputs, side_, tau.data(), columns, side_, work, size,
              status);
      });
  }

  template <bool Discrete> static bool is_stable(std::complex<double> alpha, std::complex<double> beta) {
    return beta != 0.0 && (Discrete ? std::abs(alpha) < std::abs(beta) : (alpha / beta).real() < 0);
  }
  template <bool Discrete> static void* selector() {
    if constexpr (is_complex<T>)
      return reinterpret_cast<void*>(
          +[](const T* a, const T* b) -> int { return is_stable<Discrete>({a->re, a->im}, {b->re, b->im}); });
    else
      return reinterpret_cast<void*>(
          +[](const T* re, const T* im, const T* b) -> int { return is_stable<Discrete>({*re, *im}, *b); });
  }

  // Gives z's first n columns the stable subspace. Eigenvalues on the boundary may fill it up.
  bool stable_first(Matrix<T> z) const {
    static Routine<T> gges{lapack, "gges"};
    const Index size = 2 * n_;
    const Workspace<T> alpha(size), beta(size);
    const Workspace<R> reals(8 * size);
    const Workspace<int> flags(size);
    int count = 0;
    const Index code = with_workspace(z, [&](T* work, Index length, int* status) {
      const auto call = [&](auto... rest) {
        gges('N', 'V', 'S', discrete_ ? selector<true>() : selector<false>(), size, &h_(m_, 0), side_, &j_(m_, 0),
             side_, &count, alpha.data(), rest..., flags.data(), status);
      };
      if constexpr (is_complex<T>) call(beta.data(), z.data, size, z.data, size, work, length, reals.data());
      else call(reals.data(), beta.data(), z.data, size, z.data, size, work, length);
    });
    // With size + 2, the reordering has moved an eigenvalue across the boundary.
    if ((code && code != size + 2) || magnitude(h_(m_ + n_, n_ - 1)) != 0) return false;
    const auto value = [&](Index k) -> std::complex<double> {
      if constexpr (is_complex<T>) return std::complex(alpha[k].re, alpha[k].im) / std::complex(beta[k].re, beta[k].im);
      else return {alpha[k] / beta[k], reals[k] / beta[k]};
    };
    double largest = 0, worst = -HUGE_VAL;
    for (Index k = 0; k < n_; ++k) {
      largest = std::max(largest, std::abs(value(k)));
      worst = unblocked::larger(worst, discrete_ ? std::abs(value(k)) - 1 : value(k).real());
    }
    return worst <= 100 * std::sqrt(epsilon) * (discrete_ ? 1 : largest);
  }

  // X = costates states⁻¹, from the transposes of both. Since they are orthonormal together, a huge X is all rounding.
  bool slope(Matrix<T> states, Matrix<T> costates, Matrix<T> x) const {
    const Workspace<R> swaps(n_);
    const Matrix<R> pivots = swaps.column_major(n_, 1);
    unblocked::getrf(states, pivots), unblocked::permute(pivots, false, costates);
    unblocked::substitute(states, true, true, false, costates),
        unblocked::substitute(states, false, false, false, costates);
    R largest = 0, skew = 0;
    unblocked::tabulate(x, [&](Index i, Index j) {
      const T own = costates(j, i), mirrored = conj_if(true, costates(i, j));
      largest = unblocked::larger(largest, magnitude(own)), skew = std::max(skew, magnitude(own - mirrored));
      return over_real(own + mirrored, 2 * scales_[i] * scales_[j]);
    });
    return largest * epsilon < 0.01 && skew <= 0.1 * largest + 1000 * epsilon;
  }

  static constexpr R epsilon = std::numeric_limits<R>::epsilon();
  const Index n_, m_, side_;
  const bool discrete_;
  const Workspace<T> space_;
  const Workspace<R> scales_;
  const Matrix<T> both_, h_, j_;
};

}  // namespace scipy

template <class T>
void MatrixFunctions<T>::riccati(In a, In b, In q, In r, In s, Out x, Ints status, bool discrete) const {
  const Index n = a.first.rows;
  each_entry(x, status, 1000.0 * n * n * (8 + n), [&](const Engine<T>&, auto at) -> Index {
    if (n == 0) return 0;
    const scipy::Pencil<T> pencil(at(a), at(b), at(q), at(r), at(s), discrete);
    if (!pencil.is_finite()) return shared::spoil(at(x)), 0;
    return pencil.solve(at(x)) ? 0 : Index(Undefined::not_stabilisable);
  });
}

}  // namespace lg
