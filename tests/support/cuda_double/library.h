// What the doubles of cuBLAS and cuSOLVER share. SciPy's column-major BLAS and LAPACK do the arithmetic.
#pragma once

#include <cublas_v2.h>
#include <cusolverDn.h>

#include <algorithm>
#include <cstring>

#include "double.h"
#include "lapack/scipy.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
  cublasPointerMode_t mode = CUBLAS_POINTER_MODE_HOST;
};

struct cusolverDnContext {
  cudaStream_t stream = nullptr;
};

namespace gpu_double {

template <class T> constexpr bool is_complex = !std::is_arithmetic_v<T>;
template <class T> using Real = std::conditional_t<sizeof(T) == (is_complex<T> ? 8 : 4), float, double>;
template <class T> constexpr char precision = "SDCZ"[2 * is_complex<T> + (sizeof(Real<T>) == 8)];

template <class T, class... A> void fortran(const char* module, const char* name, A... arguments) {
  using Element = std::conditional_t<is_complex<T>, lg::Complex<Real<T>>, T>;
  lg::scipy::Routine<Element>{module, name}(arguments...);
}
template <class T, class... A> void blas(const char* name, A... arguments) {
  fortran<T>(lg::scipy::blas, name, arguments...);
}
template <class T, class... A> void lapack(const char* name, A... arguments) {
  fortran<T>(lg::scipy::lapack, name, arguments...);
}

template <class T> bool called(const char* library, const char* routine) {
  return called(library + std::string(1, precision<T>) + routine);
}

inline char letter(cublasOperation_t operation) { return "NTC"[operation]; }
inline char letter(cublasFillMode_t part) { return part == CUBLAS_FILL_MODE_LOWER ? 'L' : 'U'; }
inline char letter(cublasSideMode_t side) { return side == CUBLAS_SIDE_LEFT ? 'L' : 'R'; }
inline char letter(cublasDiagType_t diagonal) { return diagonal == CUBLAS_DIAG_UNIT ? 'U' : 'N'; }

inline bool leads(int leading, int rows) { return leading >= std::max(1, rows); }

// Faults unless a column-major matrix is aligned and in device memory.
template <class T> bool on_device(const char* what, const T* a, long rows, long cols = 1, long leading = 0) {
  const bool is_fine = rows == 0 || cols == 0 ||
                       (holds(a, ((cols - 1) * leading + rows) * sizeof(T)) && std::size_t(a) % alignof(T) == 0);
  if (!is_fine) fault(std::string(what) + " is not all in device memory");
  return is_fine;
}

template <class T> void scribble(T* a, long rows, long cols = 1, long leading = 0) {
  for (long j = 0; j < cols; ++j) std::memset(a + j * leading, 0xFF, rows * sizeof(T));
}

template <class T> bool is_finite(const T& x) {
  const auto* parts = reinterpret_cast<const Real<T>*>(&x);
  return std::isfinite(parts[0]) && std::isfinite(parts[is_complex<T>]);
}

// The real one has been seen to lose NaN.
template <class T> void getrf(int m, int n, T* a, int lda, int* pivots, int* info) {
  if (!on_device("A", a, m, n, lda) || !on_device("the pivots", pivots, std::min(m, n)) || !on_device("info", info, 1))
    return;
  for (long j = 0; j < n; ++j)
    std::replace_if(a + j * lda, a + j * lda + m, [](T& x) { return std::isnan(reinterpret_cast<Real<T>&>(x)); }, T{});
  lapack<T>("getrf", m, n, a, lda, pivots, info);
}

template <class T>
void getrs(cublasOperation_t op, int n, int k, const T* a, int lda, const int* pivots, T* b, int ldb) {
  if (!on_device("A", a, n, n, lda) || !on_device("the pivots", pivots, n) || !on_device("B", b, n, k, ldb)) return;
  if (std::any_of(pivots, pivots + n, [=](int row) { return row < 1 || row > n; })) return fault("a pivot is no row");
  int info;
  lapack<T>("getrs", letter(op), n, k, a, lda, pivots, b, ldb, &info);
}

}  // namespace gpu_double

// Defines an entry point in each precision. NVIDIA's headers declare them, which checks the parameters.
#define FOR_REALS(define) define(S, float) define(D, double)
#define FOR_COMPLEX(define) define(C, cuComplex) define(Z, cuDoubleComplex)
#define FOR_ALL(define) FOR_REALS(define) FOR_COMPLEX(define)
