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

template <class T>
Status syevd(Handle h, cusolverEigMode_t mode, Part part, int n, T* a, int lda, Real<T>* w, T* work, int size,
             int* info) {
  return submit<T>(h, "syevd", n >= 0 && leads(lda, n), {work, size, wanted(n, n)}, info, [=] {
    if (!on_device("W", w, n) || !may_iterate(a, n, n, lda, letter(part), info)) return;
    const char job = mode == CUSOLVER_EIG_MODE_VECTOR ? 'V' : 'N';
    std::vector<T> own(64 * (n + 1));
    std::vector<Real<T>> reals(3 * n + 1);
    if constexpr (is_complex<T>)
      lapack<T>("heev", job, letter(part), n, a, lda, w, own.data(), int(own.size()), reals.data(), info);
    else lapack<T>("syev", job, letter(part), n, a, lda, w, own.data(), int(own.size()), info);
    if (job == 'N') scribble(a, n, n, lda);
  });
}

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
    std::vector<T> own(64 * (m + n + 1));
    std::vector<Real<T>> reals(5 * n + 1);
    if constexpr (is_complex<T>)
      lapack<T>("gesvd", jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, own.data(), int(own.size()), reals.data(),
                info);
    else lapack<T>("gesvd", jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, own.data(), int(own.size()), info);
    scribble(a, m, n, lda);
  });
}

}  // namespace

Status cusolverDnCreate(Handle* handle) {
  return called("cusolverDnCreate") ? (*handle = new cusolverDnContext, CUSOLVER_STATUS_SUCCESS)
                                    : CUSOLVER_STATUS_ALLOC_FAILED;
}
Status cusolverDnSetStream(Handle h, cudaStream_t stream) { return h->stream = stream, CUSOLVER_STATUS_SUCCESS; }

#define IN_ANY_PRECISION(P, T)                                                                                        \
  Status cusolverDn##P##getrf_bufferSize(Handle, int m, int n, T*, int lda, int* size) {                              \
    return answer(leads(lda, m), m, n, size);                                                                         \
  }                                                                                                                   \
  Status cusolverDn##P##getrf(Handle h, int m, int n, T* a, int lda, T* work, int* pivots, int* info) {               \
    return submit<T>(h, "getrf", m >= 0 && n >= 0 && leads(lda, m), {work, wanted(m, n)}, info,                       \
                     [=] { getrf(m, n, a, lda, pivots, info); });                                                     \
  }                                                                                                                   \
  Status cusolverDn##P##getrs(Handle h, cublasOperation_t op, int n, int k, const T* a, int lda, const int* pivots,   \
                              T* b, int ldb, int* info) {                                                             \
    return submit<T>(h, "getrs", n >= 0 && leads(lda, n) && leads(ldb, n), {}, info,                                  \
                     [=] { getrs(op, n, k, a, lda, pivots, b, ldb); });                                               \
  }                                                                                                                   \
  Status cusolverDn##P##potrf_bufferSize(Handle, Part, int n, T*, int lda, int* size) {                               \
    return answer(leads(lda, n), n, n, size);                                                                         \
  }                                                                                                                   \
  Status cusolverDn##P##potrf(Handle h, Part part, int n, T* a, int lda, T* work, int size, int* info) {              \
    return submit<T>(h, "potrf", n >= 0 && leads(lda, n), {work, size, wanted(n, n)}, info,                           \
                     [=] { potrf(part, n, a, lda, info); });                                                          \
  }                                                                                                                   \
  Status cusolverDn##P##potrfBatched(Handle h, Part part, int n, T* a[], int lda, int* infos, int count) {            \
    return potrf_batched(h, part, n, a, lda, infos, count);                                                           \
  }                                                                                                                   \
  Status cusolverDn##P##potrs(Handle h, Part part, int n, int k, const T* a, int lda, T* b, int ldb, int* info) {     \
    return potrs(h, part, n, k, a, lda, b, ldb, info);                                                                \
  }                                                                                                                   \
  Status cusolverDn##P##geqrf_bufferSize(Handle, int m, int n, T*, int lda, int* size) {                              \
    return answer(leads(lda, m), m, n, size);                                                                         \
  }                                                                                                                   \
  Status cusolverDn##P##geqrf(Handle h, int m, int n, T* a, int lda, T* tau, T* work, int size, int* info) {          \
    return geqrf(h, m, n, a, lda, tau, work, size, info);                                                             \
  }                                                                                                                   \
  Status cusolverDn##P##gesvd_bufferSize(Handle, int m, int n, int* size) { return answer(m >= n, m, n, size); }      \
  Status cusolverDn##P##gesvd(Handle h, signed char jobu, signed char jobvt, int m, int n, T* a, int lda, Real<T>* s, \
                              T* u, int ldu, T* vt, int ldvt, T* work, int size, Real<T>* unconverged, int* info) {   \
    return gesvd(h, jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, work, size, unconverged, info);                   \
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
