// Functions of Schur forms, and equations in them. A real form has 2×2 blocks with equal diagonals, as LAPACK's has.
// All work is in complex doubles, where a form is triangular.
#pragma once

#include "../cpu/workspace.h"
#include "banded.h"

namespace lg::triangular {

using Z = Complex128;
using banded::subtract_product, unblocked::tabulate;

inline Z of(double x) { return {x, 0}; }
inline std::complex<double> standard(Z z) { return {z.re, z.im}; }

// A column-major copy.
struct Widened {
  template <class T>
  explicit Widened(Matrix<T> from) : space(from.rows * from.cols), m(space.column_major(from.rows, from.cols)) {
    tabulate(m.t(), [&](Index j, Index i) { return splat<Z>(from(i, j)); });
  }
  template <class T> void save(Matrix<T> to) const {
    tabulate(to, [&](Index i, Index j) {
      if constexpr (is_complex<T>) return splat<T>(m(i, j));
      else return T(m(i, j).re);
    });
  }

  const Workspace<Z> space;
  const Matrix<Z> m;
};

// Qᴴ T Q, where the unitary and symmetric Q makes each 2×2 block triangular.
template <class T> struct Form : Widened {
  explicit Form(Matrix<const T> t) : Widened(t), given(t) {
    rotate(m, -1), rotate(m.t(), 1);
    for (Index j = 0; j < m.cols; ++j)
      for (Index i = j + 1; i < m.rows; ++i) m(i, j) = Z{};
  }

  // x = Q x, or with a sign of -1, Qᴴ x.
  void rotate(Matrix<Z> x, double sign) const {
    for (Index k = 0; k + 1 < given.rows && !is_complex<T>; ++k) {
      const double above = real(given(k, k + 1)), below = std::abs(real(given(k + 1, k))),
                   sum = std::abs(above) + below;
      if (!(below > 0)) continue;
      const Z p = of(std::copysign(std::sqrt(std::abs(above) / sum), above)), q{0, sign * std::sqrt(below / sum)};
      for (Index j = 0; j < x.cols; ++j) {
        const Z first = x(k, j), second = x(k + 1, j);
        x(k, j) = p * first + q * second, x(k + 1, j) = q * first + p * second;
      }
    }
  }

  const Matrix<const T> given;
};

// Solves (scale U + shift I) x = x for a column. A zero pivot is a failure, unless what it divides is `negligible`.
inline bool solve_shifted(Matrix<Z> u, Z scale, Z shift, Matrix<Z> x, double negligible = 0) {
  for (Index i = x.rows - 1; i >= 0; --i) {
    const Z pivot = scale * u(i, i) + shift;
    if (pivot == Z{} && magnitude(x(i, 0)) > negligible) return false;
    Z factor = scale * (x(i, 0) = pivot == Z{} ? Z{} : Divisor<Z>(pivot)(x(i, 0)));
    subtract_product(x.row_range(0, i), u.block(0, i, i, 1), Matrix<Z>{&factor, 1, 1, 1, 1});
  }
  return true;
}

// The principal root, in place, by the recurrence of Björck and Hammarling.
inline bool square_root(Matrix<Z> t, double negligible = 0) {
  for (Index j = 0; j < t.cols; ++j) {
    t(j, j) = splat<Z>(std::sqrt(standard(t(j, j))));
    if (!solve_shifted(t, of(1), t(j, j), t.block(0, j, j, 1), negligible)) return false;
  }
  return true;
}

// The 1-norm of t - shift I.
inline double norm(Matrix<Z> t, double shift = 0) {
  double most = 0;
  for (Index j = 0; j < t.cols; ++j) {
    double sum = 0;
    for (Index i = 0; i <= j; ++i) sum += magnitude(t(i, j) - of(shift * (i == j)));
    most = unblocked::larger(most, sum);
  }
  return most;
}

// The principal logarithm, in place. Roots bring the matrix to I + X with ‖X‖ ≤ 1/4, where Gauss's rule with seven
// points for log(I + X) = ∫ (I + s X)⁻¹ X ds is exact to rounding.
inline void logarithm(Matrix<Z> t) {
  constexpr double nodes[] = {0, 0.4058451513773972, 0.7415311855993945, 0.9491079123427585};
  constexpr double weights[] = {0.4179591836734694, 0.3818300505051189, 0.2797053914892766, 0.1294849661688697};
  const Widened root(t), column(t.col_range(0, 1));
  int roots = 0;
  for (double size; std::isfinite(size = norm(root.m, 1)) && size > 0.25; ++roots) square_root(root.m);
  for (Index j = 0; j < t.cols; ++j) {
    root.m(j, j).re -= 1, t(j, j) = splat<Z>(std::log(standard(t(j, j))));
    std::fill_n(&t(0, j), j, Z{});
    for (int k = -3; k <= 3; ++k) {
      std::copy_n(&root.m(0, j), j + 1, column.m.data);
      solve_shifted(root.m, of(0.5 + std::copysign(nodes[std::abs(k)], k) / 2), of(1), column.m.row_range(0, j + 1));
      const Z weight = of(std::ldexp(weights[std::abs(k)], roots - 1));
      for (Index i = 0; i < j; ++i) t(i, j) = plus_product(t(i, j), weight, column.m(i, 0));
    }
  }
}

// x = the square root or the logarithm of t.
template <class T> Undefined function(Matrix<const T> t, Matrix<T> x, bool is_logarithm) {
  const Form<T> form(t);
  double radius = 0;
  for (Index k = 0; k < t.rows; ++k) radius = std::max(radius, magnitude(form.m(k, k)));
  const double rounding = 8 * t.rows * unblocked::Limits<Real<T>>::epsilon() * std::min(norm(form.m), 100 * radius);
  for (Index k = 0; k < t.rows; ++k) {
    Z& value = form.m(k, k);
    if (is_logarithm && value == Z{}) return Undefined::no_logarithm;
    if (is_complex<T> || value.im != 0) continue;
    if (value.re < (is_logarithm ? 0 : -rounding)) return Undefined::not_real;
    // The zeros of a semidefinite matrix come out on either side, and the derivative divides by their roots.
    value.re = std::abs(value.re);
  }
  if (is_logarithm) logarithm(form.m);
  else if (!square_root(form.m, rounding)) return Undefined::no_root;
  form.rotate(form.m, 1), form.rotate(form.m.t(), -1), form.save(x);
  return Undefined::no;
}

// Overwrites c with the X in α S X + β X T = C, or if it `is_discrete`, in X - S X T = C. False if there is none.
template <class T>
bool sylvester(Matrix<const T> s, Matrix<const T> t, Matrix<T> c, bool is_discrete, double alpha = 1, double beta = 1) {
  const Form<T> left(s), right(t);
  const Widened whole(c), known(c.col_range(0, 1));
  const Matrix<Z> x = whole.m;
  left.rotate(x, -1), right.rotate(x.t(), 1);
  for (Index j = 0; j < x.cols; ++j) {
    const Matrix<Z> column = x.col_range(j, j + 1);
    std::fill_n(known.m.data, x.rows, Z{});
    subtract_product(known.m, x.col_range(0, j), right.m.block(0, j, j, 1));
    for (Index i = 0; i < x.rows; ++i)
      if (is_discrete)
        subtract_product(column.row_range(0, i + 1), left.m.block(0, i, i + 1, 1), known.m.row_range(i, i + 1));
      else column(i, 0) = plus_product(column(i, 0), of(beta), known.m(i, 0));
    const Z value = right.m(j, j);
    if (!solve_shifted(left.m, is_discrete ? Z{} - value : of(alpha), is_discrete ? of(1) : of(beta) * value, column))
      return false;
  }
  left.rotate(x, 1), right.rotate(x.t(), -1), whole.save(c);
  return true;
}

// Overwrites e with the X for which X T - T X = E below the blocks of T, and that is zero elsewhere. With `trans`, the
// equation has Tᵀ. False if there is none.
template <class T> bool commutator(Matrix<const T> t, Matrix<T> e, bool trans) {
  const Index n = t.rows;
  const auto starts_a_block = [&](Index k) { return is_complex<T> || k == 0 || k == n || t(k, k - 1) == T{}; };
  for (Index step = 0; step < n; ++step) {
    const Index j = trans ? n - 1 - step : step, end = j + 2 - starts_a_block(j + 1);
    if (!starts_a_block(j)) continue;
    tabulate(e.block(0, j, end, end - j), [](Index, Index) { return T{}; });
    const Matrix<T> own = e.block(end, j, n - end, end - j), earlier = e.block(end, 0, n - end, j);
    const Matrix<const T> corner = t.block(j, j, end - j, end - j), above = t.block(0, j, j, end - j);
    const Matrix<const T> rest = t.block(end, end, n - end, n - end);
    if (end == n) continue;
    if (!trans) subtract_product(own, earlier, above);
    if (!(trans ? sylvester(corner, rest, own.t(), false, 1, -1) : sylvester(rest, corner, own, false, -1, 1)))
      return false;
    if (trans) subtract_product(earlier, own, above.t());
  }
  return true;
}

}  // namespace lg::triangular
