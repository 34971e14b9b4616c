// cuBLAS, with the preconditions that its documentation gives.
#include "library.h"

using namespace gpu_double;

namespace {

using Op = cublasOperation_t;
using Handle = cublasHandle_t;
using Status = cublasStatus_t;

// In host mode a factor is read as the call is made, and in device mode as it runs.
template <class T> struct Factor {
  Factor(Handle h, const T* given) : where(h->mode == CUBLAS_POINTER_MODE_DEVICE ? given : nullptr) {
    if (!where && is_device_address(given)) fault("a factor is in device memory, in host pointer mode");
    else if (!where) value = *given;
  }
  T get() const { return !where ? value : on_device("a factor, in device pointer mode,", where, 1) ? *where : T{}; }

  const T* where;
  T value{};
};

template <class T> Status submit(Handle h, const char* name, bool is_valid, std::function<void()> work) {
  if (!h) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!called<T>("cublas", name)) return CUBLAS_STATUS_EXECUTION_FAILED;
  if (!is_valid) return CUBLAS_STATUS_INVALID_VALUE;
  return enqueue(h->stream, work), CUBLAS_STATUS_SUCCESS;
}

template <class T> bool fits(const char* what, Op op, const T* a, int rows, int cols, int ld) {
  return op == CUBLAS_OP_N ? on_device(what, a, rows, cols, ld) : on_device(what, a, cols, rows, ld);
}

bool leads(int ld, Op op, int rows, int cols) { return gpu_double::leads(ld, op == CUBLAS_OP_N ? rows : cols); }

// The matrices of a batch: a stride apart, or in a list in device memory.
template <class T> auto apart(T* first, long long stride = 0) {
  return [=](int i) { return first + i * stride; };
}
template <class T> auto listed(T* const* list) {
  return [=](int i) { return on_device("a list of pointers", list + i, 1) ? list[i] : nullptr; };
}

template <class T>
Status gemm(const char* name, Handle h, Op ta, Op tb, int m, int n, int k, const T* alpha, auto a, int lda, auto b,
            int ldb, const T* beta, auto c, int ldc, int count) {
  const bool is_valid =
      std::min({m, n, k, count}) >= 0 && leads(lda, ta, m, k) && leads(ldb, tb, k, n) && gpu_double::leads(ldc, m);
  return submit<T>(h, name, is_valid, [=, x = Factor(h, alpha), y = Factor(h, beta)] {
    for (int i = 0; i < count; ++i) {
      if (c(i) == a(i) || c(i) == b(i) || (i && c(i) == c(0))) return fault("gemm's result overlaps another matrix");
      if (fits("A", ta, a(i), m, k, lda) && fits("B", tb, b(i), k, n, ldb) && on_device("C", c(i), m, n, ldc))
        blas<T>("gemm", letter(ta), letter(tb), m, n, k, x.get(), a(i), lda, b(i), ldb, y.get(), c(i), ldc);
    }
  });
}

template <class T>
Status gemv(Handle h, Op op, int m, int n, const T* alpha, const T* a, int lda, const T* x, int incx, const T* beta,
            T* y, int incy) {
  const int rows = op == CUBLAS_OP_N ? m : n, cols = m + n - rows;
  const bool is_valid = m >= 0 && n >= 0 && gpu_double::leads(lda, m) && incx && incy;
  return submit<T>(h, "gemv", is_valid, [=, p = Factor(h, alpha), q = Factor(h, beta)] {
    if (on_device("A", a, m, n, lda) && on_device("x", x, 1, cols, std::abs(incx)) &&
        on_device("y", y, 1, rows, std::abs(incy)))
      blas<T>("gemv", letter(op), m, n, p.get(), a, lda, x, incx, q.get(), y, incy);
  });
}

// In host mode it waits, and writes the result there.
template <class T> Status dot(Handle h, bool conjugate, int n, const T* x, int incx, const T* y, int incy, T* result) {
  const bool on_host = h->mode == CUBLAS_POINTER_MODE_HOST;
  const Status status = submit<T>(h, "dot", incx > 0 && incy > 0, [=] {
    if (on_host == is_device_address(result)) return fault("dot's result is not where the pointer mode says");
    T one{};
    *reinterpret_cast<Real<T>*>(&one) = 1;
    if (!on_device("x", x, 1, n, incx) || !on_device("y", y, 1, n, incy)) return;
    if (conjugate) blas<T>("gemm", 'N', 'C', 1, 1, n, one, y, incy, x, incx, T{}, result, 1);
    else blas<T>("gemm", 'N', 'T', 1, 1, n, one, y, incy, x, incx, T{}, result, 1);
  });
  if (on_host && cudaStreamSynchronize(h->stream)) return CUBLAS_STATUS_EXECUTION_FAILED;
  return status;
}

// Of complex matrices, syrk can't take the conjugate transpose, nor herk the plain one.
template <class T, class F>
Status rank_k(const char* name, Handle h, cublasFillMode_t part, Op op, int n, int k, const F* alpha, const T* a,
              int lda, const F* beta, T* c, int ldc) {
  const Op refused = std::is_same_v<T, F> ? CUBLAS_OP_C : CUBLAS_OP_T;
  const bool is_valid =
      n >= 0 && k >= 0 && leads(lda, op, n, k) && gpu_double::leads(ldc, n) && !(is_complex<T> && op == refused);
  return submit<T>(h, name, is_valid, [=, x = Factor(h, alpha), y = Factor(h, beta)] {
    if (fits("A", op, a, n, k, lda) && on_device("C", c, n, n, ldc))
      blas<T>(name, letter(part), letter(op), n, k, x.get(), a, lda, y.get(), c, ldc);
  });
}

template <class T>
Status trsm(const char* name, Handle h, cublasSideMode_t side, cublasFillMode_t part, Op op, cublasDiagType_t diagonal,
            int m, int n, const T* alpha, auto a, int lda, auto b, int ldb, int count) {
  const int order = side == CUBLAS_SIDE_LEFT ? m : n;
  const bool is_valid = std::min({m, n, count}) >= 0 && gpu_double::leads(lda, order) && gpu_double::leads(ldb, m);
  return submit<T>(h, name, is_valid, [=, x = Factor(h, alpha)] {
    for (int i = 0; i < count; ++i)
      if (on_device("A", a(i), order, order, lda) && on_device("B", b(i), m, n, ldb))
        blas<T>("trsm", letter(side), letter(part), letter(op), letter(diagonal), m, n, x.get(), a(i), lda, b(i), ldb);
  });
}

template <class T>
Status trsv(Handle h, cublasFillMode_t part, Op op, cublasDiagType_t diagonal, int n, const T* a, int lda, T* x,
            int incx) {
  return submit<T>(h, "trsv", n >= 0 && incx && gpu_double::leads(lda, n), [=] {
    if (on_device("A", a, n, n, lda) && on_device("x", x, 1, n, std::abs(incx)))
      blas<T>("trsv", letter(part), letter(op), letter(diagonal), n, a, lda, x, incx);
  });
}

// The result may be an operand only if that is not transposed and has the same leading dimension.
template <class T>
Status geam(Handle h, Op ta, Op tb, int m, int n, const T* alpha, const T* a, int lda, const T* beta, const T* b,
            int ldb, T* c, int ldc) {
  using Number = std::conditional_t<is_complex<T>, std::complex<Real<T>>, T>;
  const auto suits = [&](const T* x, Op op, int ld) {
    return leads(ld, op, m, n) && (x != c || (op == CUBLAS_OP_N && ld == ldc));
  };
  const bool is_valid = m >= 0 && n >= 0 && suits(a, ta, lda) && suits(b, tb, ldb) && gpu_double::leads(ldc, m);
  return submit<T>(h, "geam", is_valid, [=, x = Factor(h, alpha), y = Factor(h, beta)] {
    // An operand whose factor is 0 is not read.
    const auto term = [&](T factor, const T* from, Op op, long ld, long i, long j) {
      const Number scale = reinterpret_cast<Number&>(factor);
      if (scale == Number{} || !fits("an operand of geam", op, from, m, n, ld)) return Number{};
      Number value = reinterpret_cast<const Number*>(from)[op == CUBLAS_OP_N ? i + j * ld : j + i * ld];
      if constexpr (is_complex<T>) value = op == CUBLAS_OP_C ? std::conj(value) : value;
      return scale * value;
    };
    for (long j = 0; j < n && on_device("C", c, m, n, ldc); ++j)
      for (long i = 0; i < m; ++i)
        reinterpret_cast<Number*>(c)[i + j * ldc] = term(x.get(), a, ta, lda, i, j) + term(y.get(), b, tb, ldb, i, j);
  });
}

template <class T> Status getrf_batched(Handle h, int n, T* const* a, int lda, int* pivots, int* infos, int count) {
  return submit<T>(h, "getrfBatched", n >= 0 && count >= 0 && gpu_double::leads(lda, n), [=] {
    for (long i = 0; i < count; ++i) getrf(n, n, listed(a)(i), lda, pivots + i * n, infos + i);
  });
}

// Its one status is on the host.
template <class T>
Status getrs_batched(Handle h, Op op, int n, int k, const T* const* a, int lda, const int* pivots, T* const* b, int ldb,
                     int* info, int count) {
  const bool is_valid = std::min({n, k, count}) >= 0 && gpu_double::leads(lda, n) && gpu_double::leads(ldb, n);
  if (is_device_address(info)) fault("getrsBatched's info is in device memory");
  else *info = is_valid ? 0 : -1;
  return submit<T>(h, "getrsBatched", is_valid, [=] {
    for (long i = 0; i < count; ++i) getrs(op, n, k, listed(a)(i), lda, pivots + i * n, listed(b)(i), ldb);
  });
}

}  // namespace

Status cublasCreate(Handle* handle) {
  return called("cublasCreate") ? (*handle = new cublasContext, CUBLAS_STATUS_SUCCESS) : CUBLAS_STATUS_ALLOC_FAILED;
}
Status cublasSetStream(Handle h, cudaStream_t stream) { return h->stream = stream, CUBLAS_STATUS_SUCCESS; }
Status cublasSetPointerMode(Handle h, cublasPointerMode_t mode) { return h->mode = mode, CUBLAS_STATUS_SUCCESS; }
const char* cublasGetStatusString(Status status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid value" : "it failed";
}

#define IN_ANY_PRECISION(P, T)                                                                                         \
  Status cublas##P##gemm(Handle h, Op ta, Op tb, int m, int n, int k, const T* alpha, const T* a, int lda, const T* b, \
                         int ldb, const T* beta, T* c, int ldc) {                                                      \
    return gemm("gemm", h, ta, tb, m, n, k, alpha, apart(a), lda, apart(b), ldb, beta, apart(c), ldc, 1);              \
  }                                                                                                                    \
  Status cublas##P##gemmStridedBatched(Handle h, Op ta, Op tb, int m, int n, int k, const T* alpha, const T* a,        \
                                       int lda, long long sa, const T* b, int ldb, long long sb, const T* beta, T* c,  \
                                       int ldc, long long sc, int count) {                                             \
    return gemm("gemmStridedBatched", h, ta, tb, m, n, k, alpha, apart(a, sa), lda, apart(b, sb), ldb, beta,           \
                apart(c, sc), ldc, count);                                                                             \
  }                                                                                                                    \
  Status cublas##P##gemmBatched(Handle h, Op ta, Op tb, int m, int n, int k, const T* alpha, const T* const a[],       \
                                int lda, const T* const b[], int ldb, const T* beta, T* const c[], int ldc,            \
                                int count) {                                                                           \
    return gemm("gemmBatched", h, ta, tb, m, n, k, alpha, listed(a), lda, listed(b), ldb, beta, listed(c), ldc,        \
                count);                                                                                                \
  }                                                                                                                    \
  Status cublas##P##gemv(Handle h, Op op, int m, int n, const T* alpha, const T* a, int lda, const T* x, int incx,     \
                         const T* beta, T* y, int incy) {                                                              \
    return gemv(h, op, m, n, alpha, a, lda, x, incx, beta, y, incy);                                                   \
  }                                                                                                                    \
  Status cublas##P##syrk(Handle h, cublasFillMode_t part, Op op, int n, int k, const T* alpha, const T* a, int lda,    \
                         const T* beta, T* c, int ldc) {                                                               \
    return rank_k("syrk", h, part, op, n, k, alpha, a, lda, beta, c, ldc);                                             \
  }                                                                                                                    \
  Status cublas##P##trsm(Handle h, cublasSideMode_t side, cublasFillMode_t part, Op op, cublasDiagType_t diagonal,     \
                         int m, int n, const T* alpha, const T* a, int lda, T* b, int ldb) {                           \
    return trsm("trsm", h, side, part, op, diagonal, m, n, alpha, apart(a), lda, apart(b), ldb, 1);                    \
  }                                                                                                                    \
  Status cublas##P##trsmBatched(Handle h, cublasSideMode_t side, cublasFillMode_t part, Op op,                         \
                                cublasDiagType_t diagonal, int m, int n, const T* alpha, const T* const a[], int lda,  \
                                T* const b[], int ldb, int count) {                                                    \
    return trsm("trsmBatched", h, side, part, op, diagonal, m, n, alpha, listed(a), lda, listed(b), ldb, count);       \
  }                                                                                                                    \
  Status cublas##P##trsv(Handle h, cublasFillMode_t part, Op op, cublasDiagType_t diagonal, int n, const T* a,         \
                         int lda, T* x, int incx) {                                                                    \
    return trsv(h, part, op, diagonal, n, a, lda, x, incx);                                                            \
  }                                                                                                                    \
  Status cublas##P##geam(Handle h, Op ta, Op tb, int m, int n, const T* alpha, const T* a, int lda, const T* beta,     \
                         const T* b, int ldb, T* c, int ldc) {                                                         \
    return geam(h, ta, tb, m, n, alpha, a, lda, beta, b, ldb, c, ldc);                                                 \
  }                                                                                                                    \
  Status cublas##P##getrfBatched(Handle h, int n, T* const a[], int lda, int* pivots, int* infos, int count) {         \
    return getrf_batched(h, n, a, lda, pivots, infos, count);                                                          \
  }                                                                                                                    \
  Status cublas##P##getrsBatched(Handle h, Op op, int n, int k, const T* const a[], int lda, const int* pivots,        \
                                 T* const b[], int ldb, int* info, int count) {                                        \
    return getrs_batched(h, op, n, k, a, lda, pivots, b, ldb, info, count);                                            \
  }
FOR_ALL(IN_ANY_PRECISION)

#define DOT(name, T, conjugate)                                                         \
  Status name(Handle h, int n, const T* x, int incx, const T* y, int incy, T* result) { \
    return dot(h, conjugate, n, x, incx, y, incy, result);                              \
  }
#define IN_REALS(P, T) DOT(cublas##P##dot, T, false)
#define IN_COMPLEX(P, T)                                                                                         \
  DOT(cublas##P##dotu, T, false)                                                                                 \
  DOT(cublas##P##dotc, T, true)                                                                                  \
  Status cublas##P##herk(Handle h, cublasFillMode_t part, Op op, int n, int k, const Real<T>* alpha, const T* a, \
                         int lda, const Real<T>* beta, T* c, int ldc) {                                          \
    return rank_k("herk", h, part, op, n, k, alpha, a, lda, beta, c, ldc);                                       \
  }
FOR_REALS(IN_REALS)
FOR_COMPLEX(IN_COMPLEX)
