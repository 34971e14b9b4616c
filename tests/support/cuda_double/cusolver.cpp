// cuSOLVER's dense routines, with the preconditions that its documentation gives. A numerical failure returns success.
#include <numeric>
#include <vector>

#include "library.h"

using namespace gpu_double;

namespace {

using Handle = cusolverDnHandle_t;
using Status = cusolverStatus_t;
using Part = cublasFillMode_t;

// What every routine asks for, in elements. It is odd, so that no formula of the caller's can stand in for asking.
int wanted(int m, int n) { return 3 * m + 5 * n + 11; }

Status answer(bool is_valid, int m, int n, int* size) {
  return *size = wanted(m, n), is_valid ? CUSOLVER_STATUS_SUCCESS : CUSOLVER_STATUS_INVALID_VALUE;
}

template <class T> struct Work {
  T* data = nullptr;
  int given = 0, needed = 0;
};

template <class T>
Status submit(Handle h, const char* name, bool is_valid, Work<T> work, int* info, std::function<void()> run) {
  if (!h) return CUSOLVER_STATUS_NOT_INITIALIZED;
  if (!called<T>("cusolverDn", name)) return CUSOLVER_STATUS_EXECUTION_FAILED;
  if (!is_valid || work.given < work.needed) return CUSOLVER_STATUS_INVALID_VALUE;
  enqueue(h->stream, [=] {
    if (!on_device("devInfo", info, 1) || !on_device("the workspace", work.data, work.given)) return;
    if (work.given) scribble(work.data, work.given);
    *info = 0;
    run();
  });
  return CUSOLVER_STATUS_SUCCESS;
}

// NaN on the diagonal counts as not positive. After a failure, what is left of the triangle is of no use.
template <class T> void potrf(Part part, int n, T* a, int lda, int* info) {
  if (!on_device("A", a, n, n, lda) || !on_device("info", info, 1)) return;
  lapack<T>("potrf", letter(part), n, a, lda, info);
  for (int k = *info ? *info - 1 : n; k--;)
    if (std::isnan(reinterpret_cast<Real<T>&>(a[k + k * long(lda)]))) *info = k + 1;
  for (long k = *info; *info && k < n; ++k) a[k + k * lda] = T{};
}

// The other triangle is its workspace.
template <class T> Status potrf_batched(Handle h, Part part, int n, T** a, int lda, int* infos, int count) {
  return submit<T>(h, "potrfBatched", n >= 0 && leads(lda, n) && count >= 1, {}, infos, [=] {
    for (int i = 0; i < count && on_device("a list of pointers", a + i, 1); ++i) {
      potrf(part, n, a[i], lda, infos + i);
      for (long j = 0; j < n; ++j)
        part == CUBLAS_FILL_MODE_LOWER ? scribble(a[i] + j * lda, j) : scribble(a[i] + j * lda + j + 1, n - j - 1);
    }
  });
}

template <class T> Status potrs(Handle h, Part part, int n, int k, const T* a, int lda, T* b, int ldb, int* info) {
  return submit<T>(h, "potrs", n >= 0 && k >= 0 && leads(lda, n) && leads(ldb, n), {}, info, [=] {
    if (on_device("A", a, n, n, lda) && on_device("B", b, n, k, ldb))
      lapack<T>("potrs", letter(part), n, k, a, lda, b, ldb, info);
  });
}

// Nothing says that it scales a column before it sums its squares, or what it makes of NaN.
template <class T> bool has_plain_norms(const T* a, int m, int n, int lda) {
  for (long j = 0; j < n; ++j) {
    const auto *first = reinterpret_cast<const Real<T>*>(a + j * lda), *last = first + m * (1 + is_complex<T>);
    const bool is_zero = std::all_of(first, last, [](Real<T> x) { return x == 0; });
    if (!is_zero && !std::isnormal(std::inner_product(first, last, first, Real<T>{})))
      return fault("the squares of a column are out of range or NaN"), false;
  }
  return true;
}

template <class T> Status geqrf(Handle h, int m, int n, T* a, int lda, T* tau, T* work, int size, int* info) {
  return submit<T>(h, "geqrf", m >= 0 && n >= 0 && leads(lda, m), {work, size, wanted(m, n)}, info, [=] {
    std::vector<T> own(64 * (n + 1));
    if (on_device("A", a, m, n, lda) && on_device("tau", tau, std::min(m, n)) && has_plain_norms(a, m, n, lda))
      lapack<T>("geqrf", m, n, a, lda, tau, own.data(), int(own.size()), info);
  });
}

template <class T>
Status orgqr(Handle h, int m, int n, int k, T* a, int lda, const T* tau, T* work, int size, int* info) {
  return submit<T>(h, "orgqr", m >= n && n >= k && k >= 0 && leads(lda, m), {work, size, wanted(m, n)}, info, [=] {
    std::vector<T> own(64 * (n + 1));
    if (on_device("A", a, m, n, lda) && on_device("tau", tau, k))
      lapack<T>(is_complex<T> ? "ungqr" : "orgqr", m, n, k, a, lda, tau, own.data(), int(own.size()), info);
  });
}

// Nothing says that an iteration ends on NaN or infinity.
template <class T> bool may_iterate(const T* a, int m, int n, int lda, char part, int* info) {
  if (!on_device("A", a, m, n, lda)) return false;
  for (long j = 0; j < n; ++j)
    for (long i = part == 'L' ? j : 0; i < (part == 'U' ? j + 1 : m); ++i)
      if (!is_finite(a[i + j * lda])) return fault("an iteration was started on NaN or infinity"), false;
  return !(*info = setting("unconverged"));
}

template <class T> void eigenvalues(cusolverEigMode_t mode, Part part, int n, T* a, int lda, Real<T>* w, int* info) {
  if (!on_device("W", w, n) || !on_device("info", info, 1) || !may_iterate(a, n, n, lda, letter(part), info)) return;
  const char job = mode == CUSOLVER_EIG_MODE_VECTOR ? 'V' : 'N';
  std::vector<T> own(64 * (n + 1));
  std::vector<Real<T>> reals(3 * n + 1);
  if constexpr (is_complex<T>)
    lapack<T>("heev", job, letter(part), n, a, lda, w, own.data(), int(own.size()), reals.data(), info);
  else lapack<T>("syev", job, letter(part), n, a, lda, w, own.data(), int(own.size()), info);
  if (job == 'N') scribble(a, n, n, lda);
}

template <class T>
Status syevd(Handle h, cusolverEigMode_t mode, Part part, int n, T* a, int lda, Real<T>* w, T* work, int size,
             int* info) {
  return submit<T>(h, "syevd", n >= 0 && leads(lda, n), {work, size, wanted(n, n)}, info,
                   [=] { eigenvalues(mode, part, n, a, lda, w, info); });
}

template <class T>
void singular_values(char jobu, char jobvt, int m, int n, T* a, int lda, Real<T>* s, T* u, int ldu, T* vt, int ldvt,
                     int* info) {
  std::vector<T> own(64 * (m + n + 1));
  std::vector<Real<T>> reals(5 * std::max(m, n) + 1);
  if constexpr (is_complex<T>)
    lapack<T>("gesvd", jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, own.data(), int(own.size()), reals.data(), info);
  else lapack<T>("gesvd", jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, own.data(), int(own.size()), info);
  scribble(a, m, n, lda);
}

// For the routines that give V, and not its adjoint. `job` is LAPACK's.
template <class T>
void svd_with_v(char job, int m, int n, T* a, int lda, Real<T>* s, T* u, int ldu, T* v, int ldv, int* info) {
  const int least = std::min(m, n), columns = job == 'S' ? least : n;
  const bool fits = on_device("S", s, least) && on_device("U", u, m, job == 'S' ? least : m, ldu) &&
                    on_device("V", v, n, columns, ldv) && on_device("info", info, 1);
  if (!fits) return;
  scribble(s, least), scribble(u, m, least, ldu), scribble(v, n, columns, ldv);
  if (!may_iterate(a, m, n, lda, 'A', info)) return scribble(a, m, n, lda);
  std::vector<T> vt(columns * n);
  singular_values(job, job, m, n, a, lda, s, u, ldu, vt.data(), columns, info);
  for (long j = 0; j < columns && job != 'N'; ++j)
    for (long i = 0; i < n; ++i) {
      v[i + j * ldv] = vt[j + i * columns];
      if constexpr (is_complex<T>) v[i + j * ldv].y *= -1;
    }
}

template <class T>
Status gesvdj_batched(Handle h, cusolverEigMode_t mode, int m, int n, T* a, int lda, Real<T>* s, T* u, int ldu, T* v,
                      int ldv, T* work, int size, int* infos, gesvdjInfo_t settings, int count) {
  const bool is_valid = settings && m <= 32 && n <= 32 && leads(lda, m) && leads(ldu, m) && leads(ldv, n) && count >= 1;
  return submit<T>(h, "gesvdjBatched", is_valid, {work, size, wanted(m, n) + count}, infos, [=] {
    for (long e = 0; e < count; ++e)
      svd_with_v(mode == CUSOLVER_EIG_MODE_VECTOR ? 'A' : 'N', m, n, a + e * lda * n, lda, s + e * std::min(m, n),
                 u + e * ldu * m, ldu, v + e * ldv * n, ldv, infos + e);
  });
}

// Calls run(a number of that type), if the others are the types that go with it.
template <class F>
Status with_type(cudaDataType type, cudaDataType real, std::initializer_list<cudaDataType> same, F run) {
  const bool is_single = type == CUDA_R_32F || type == CUDA_C_32F;
  if (real != (is_single ? CUDA_R_32F : CUDA_R_64F) || std::ranges::count(same, type) != same.size())
    return CUSOLVER_STATUS_INVALID_VALUE;
  return type == CUDA_R_32F   ? run(float{})
         : type == CUDA_R_64F ? run(double{})
         : is_single          ? run(cuComplex{})
                              : run(cuDoubleComplex{});
}

// The 64-bit routines count their workspaces in bytes. The host's is written when the work runs.
constexpr std::size_t host_bytes = 24;
template <class T> Work<T> in_bytes(void* work, std::size_t bytes, std::size_t needed) {
  return {static_cast<T*>(work), int(bytes / sizeof(T)), int(needed / sizeof(T))};
}
std::size_t batch_bytes(long n, long count) { return (setting("workspace of each") + 16 * wanted(n, n)) * count; }

// It takes no wide matrix, and destroys A.
template <class T>
Status gesvd(Handle h, char jobu, char jobvt, int m, int n, T* a, int lda, Real<T>* s, T* u, int ldu, T* vt, int ldvt,
             T* work, int size, Real<T>* unconverged, int* info) {
  const bool are_jobs = std::strchr("ASN", jobu) && std::strchr("ASN", jobvt);
  const bool is_valid = are_jobs && m >= n && n >= 0 && leads(lda, m) && leads(ldu, m) && leads(ldvt, n);
  return submit<T>(h, "gesvd", is_valid, {work, size, wanted(m, n)}, info, [=] {
    const bool fits = on_device("S", s, n) &&
                      on_device("U", u, m,
                                jobu == 'N'   ? 0
                                : jobu == 'A' ? m
                                              : n,
                                ldu) &&
                      on_device("VT", vt, n, jobvt == 'N' ? 0 : n, ldvt) &&
                      (!unconverged || on_device("rwork", unconverged, std::max(n - 1, 0)));
    if (!fits || !may_iterate(a, m, n, lda, 'A', info)) return;
    singular_values(jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, info);
  });
}

}  // namespace

Status cusolverDnCreate(Handle* handle) {
  return called("cusolverDnCreate") ? (*handle = new cusolverDnContext, CUSOLVER_STATUS_SUCCESS)
                                    : CUSOLVER_STATUS_ALLOC_FAILED;
}
Status cusolverDnSetStream(Handle h, cudaStream_t stream) { return h->stream = stream, CUSOLVER_STATUS_SUCCESS; }

Status cusolverDnCreateParams(cusolverDnParams_t* settings) {
  return *settings = cusolverDnParams_t(new char), CUSOLVER_STATUS_SUCCESS;
}
Status cusolverDnCreateGesvdjInfo(gesvdjInfo_t* settings) {
  return *settings = gesvdjInfo_t(new char), CUSOLVER_STATUS_SUCCESS;
}
Status cusolverDnDestroyGesvdjInfo(gesvdjInfo_t settings) { return delete (char*)settings, CUSOLVER_STATUS_SUCCESS; }

Status cusolverDnXsyevBatched_bufferSize(Handle, cusolverDnParams_t, cusolverEigMode_t, Part, int64_t n, cudaDataType,
                                         const void*, int64_t, cudaDataType, const void*, cudaDataType,
                                         size_t* on_device, size_t* on_host, int64_t count) {
  return *on_device = batch_bytes(n, count), *on_host = n > 32 ? host_bytes : 0, CUSOLVER_STATUS_SUCCESS;
}

// Users report that it refuses more than about 32,000 matrices.
Status cusolverDnXsyevBatched(Handle h, cusolverDnParams_t, cusolverEigMode_t mode, Part part, int64_t n,
                              cudaDataType type, void* a, int64_t lda, cudaDataType real, void* w,
                              cudaDataType computed, void* work, size_t bytes, void* host_work, size_t on_host,
                              int* infos, int64_t count) {
  const bool is_valid = leads(lda, n) && count >= 1 && count < 32000 && n * lda * count <= INT32_MAX &&
                        on_host >= (n > 32 ? host_bytes : 0);
  return with_type(type, real, {computed}, [=]<class T>(T) {
    return submit<T>(h, "syevBatched", is_valid, in_bytes<T>(work, bytes, batch_bytes(n, count)), infos, [=] {
      if (on_host) std::memset(host_work, 0xFF, on_host);
      for (long e = 0; e < count; ++e)
        eigenvalues(mode, part, n, (T*)a + e * lda * n, lda, (Real<T>*)w + e * n, infos + e);
    });
  });
}

Status cusolverDnXgesvdp_bufferSize(Handle, cusolverDnParams_t, cusolverEigMode_t, int, int64_t m, int64_t n,
                                    cudaDataType, const void*, int64_t, cudaDataType, const void*, cudaDataType,
                                    const void*, int64_t, cudaDataType, const void*, int64_t, cudaDataType,
                                    size_t* on_device, size_t* on_host) {
  return *on_device = 16 * wanted(m, n), *on_host = host_bytes, CUSOLVER_STATUS_SUCCESS;
}

// It shifts the singular values of a matrix that is nearly singular, and says by how much.
Status cusolverDnXgesvdp(Handle h, cusolverDnParams_t, cusolverEigMode_t mode, int economical, int64_t m, int64_t n,
                         cudaDataType type, void* a, int64_t lda, cudaDataType real, void* s, cudaDataType left,
                         void* u, int64_t ldu, cudaDataType right, void* v, int64_t ldv, cudaDataType computed,
                         void* work, size_t bytes, void* host_work, size_t on_host, int* info, double* shift) {
  const bool is_valid = leads(lda, m) && leads(ldu, m) && leads(ldv, n) && on_host >= host_bytes;
  const char job = mode != CUSOLVER_EIG_MODE_VECTOR ? 'N' : economical ? 'S' : 'A';
  return with_type(type, real, {left, right, computed}, [=]<class T>(T) {
    return submit<T>(h, "gesvdp", is_valid, in_bytes<T>(work, bytes, 16 * wanted(m, n)), info, [=] {
      Real<T>* const values = static_cast<Real<T>*>(s);
      std::memset(host_work, 0xFF, on_host);
      svd_with_v(job, m, n, (T*)a, lda, values, (T*)u, ldu, (T*)v, ldv, info);
      *shift = values[std::min(m, n) - 1] < 1e-5 * values[0] ? 1e-3 : 0;
      for (long k = 0; k < std::min(m, n); ++k) values[k] += *shift;
    });
  });
}

#define IN_ANY_PRECISION(P, T)                                                                                         \
  Status cusolverDn##P##gesvdjBatched_bufferSize(Handle, cusolverEigMode_t, int m, int n, const T*, int,               \
                                                 const Real<T>*, const T*, int, const T*, int, int* size,              \
                                                 gesvdjInfo_t, int count) {                                            \
    return *size = wanted(m, n) + count, CUSOLVER_STATUS_SUCCESS;                                                      \
  }                                                                                                                    \
  Status cusolverDn##P##gesvdjBatched(Handle h, cusolverEigMode_t mode, int m, int n, T* a, int lda, Real<T>* s, T* u, \
                                      int ldu, T* v, int ldv, T* work, int size, int* infos, gesvdjInfo_t settings,    \
                                      int count) {                                                                     \
    return gesvdj_batched(h, mode, m, n, a, lda, s, u, ldu, v, ldv, work, size, infos, settings, count);               \
  }                                                                                                                    \
  Status cusolverDn##P##getrf_bufferSize(Handle, int m, int n, T*, int lda, int* size) {                               \
    return answer(leads(lda, m), m, n, size);                                                                          \
  }                                                                                                                    \
  Status cusolverDn##P##getrf(Handle h, int m, int n, T* a, int lda, T* work, int* pivots, int* info) {                \
    return submit<T>(h, "getrf", m >= 0 && n >= 0 && leads(lda, m), {work, wanted(m, n)}, info,                        \
                     [=] { getrf(m, n, a, lda, pivots, info); });                                                      \
  }                                                                                                                    \
  Status cusolverDn##P##getrs(Handle h, cublasOperation_t op, int n, int k, const T* a, int lda, const int* pivots,    \
                              T* b, int ldb, int* info) {                                                              \
    return submit<T>(h, "getrs", n >= 0 && leads(lda, n) && leads(ldb, n), {}, info,                                   \
                     [=] { getrs(op, n, k, a, lda, pivots, b, ldb); });                                                \
  }                                                                                                                    \
  Status cusolverDn##P##potrf_bufferSize(Handle, Part, int n, T*, int lda, int* size) {                                \
    return answer(leads(lda, n), n, n, size);                                                                          \
  }                                                                                                                    \
  Status cusolverDn##P##potrf(Handle h, Part part, int n, T* a, int lda, T* work, int size, int* info) {               \
    return submit<T>(h, "potrf", n >= 0 && leads(lda, n), {work, size, wanted(n, n)}, info,                            \
                     [=] { potrf(part, n, a, lda, info); });                                                           \
  }                                                                                                                    \
  Status cusolverDn##P##potrfBatched(Handle h, Part part, int n, T* a[], int lda, int* infos, int count) {             \
    return potrf_batched(h, part, n, a, lda, infos, count);                                                            \
  }                                                                                                                    \
  Status cusolverDn##P##potrs(Handle h, Part part, int n, int k, const T* a, int lda, T* b, int ldb, int* info) {      \
    return potrs(h, part, n, k, a, lda, b, ldb, info);                                                                 \
  }                                                                                                                    \
  Status cusolverDn##P##geqrf_bufferSize(Handle, int m, int n, T*, int lda, int* size) {                               \
    return answer(leads(lda, m), m, n, size);                                                                          \
  }                                                                                                                    \
  Status cusolverDn##P##geqrf(Handle h, int m, int n, T* a, int lda, T* tau, T* work, int size, int* info) {           \
    return geqrf(h, m, n, a, lda, tau, work, size, info);                                                              \
  }                                                                                                                    \
  Status cusolverDn##P##gesvd_bufferSize(Handle, int m, int n, int* size) { return answer(m >= n, m, n, size); }       \
  Status cusolverDn##P##gesvd(Handle h, signed char jobu, signed char jobvt, int m, int n, T* a, int lda, Real<T>* s,  \
                              T* u, int ldu, T* vt, int ldvt, T* work, int size, Real<T>* unconverged, int* info) {    \
    return gesvd(h, jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, work, size, unconverged, info);                    \
  }
FOR_ALL(IN_ANY_PRECISION)

#define NAMED_BY_FIELD(P, T, forms_q, finds_eigenvalues)                                                            \
  Status cusolverDn##P##forms_q##_bufferSize(Handle, int m, int n, int k, const T*, int lda, const T*, int* size) { \
    return answer(m >= n && n >= k && leads(lda, m), m, n, size);                                                   \
  }                                                                                                                 \
  Status cusolverDn##P##forms_q(Handle h, int m, int n, int k, T* a, int lda, const T* tau, T* work, int size,      \
                                int* info) {                                                                        \
    return orgqr(h, m, n, k, a, lda, tau, work, size, info);                                                        \
  }                                                                                                                 \
  Status cusolverDn##P##finds_eigenvalues##_bufferSize(Handle, cusolverEigMode_t, Part, int n, const T*, int lda,   \
                                                       const Real<T>*, int* size) {                                 \
    return answer(leads(lda, n), n, n, size);                                                                       \
  }                                                                                                                 \
  Status cusolverDn##P##finds_eigenvalues(Handle h, cusolverEigMode_t mode, Part part, int n, T* a, int lda,        \
                                          Real<T>* w, T* work, int size, int* info) {                               \
    return syevd(h, mode, part, n, a, lda, w, work, size, info);                                                    \
  }
#define IN_REALS(P, T) NAMED_BY_FIELD(P, T, orgqr, syevd)
#define IN_COMPLEX(P, T) NAMED_BY_FIELD(P, T, ungqr, heevd)
FOR_REALS(IN_REALS)
FOR_COMPLEX(IN_COMPLEX)
