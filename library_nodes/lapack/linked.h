// Finds BLAS and LAPACK routines among those that an exported function is linked with.
#pragma once

#include <cstring>

#define LG_REAL(visit, name) visit(s##name) visit(d##name)
#define LG_COMPLEX(visit, name) visit(c##name) visit(z##name)
#define LG_ANY(visit, name) LG_REAL(visit, name) LG_COMPLEX(visit, name)
// clang-format off
#define LG_EACH_ROUTINE(visit)                                                                                  \
  LG_ANY(visit, gemm) LG_ANY(visit, gemv) LG_ANY(visit, syrk) LG_ANY(visit, trsm) LG_ANY(visit, trsv)           \
  LG_ANY(visit, getrf) LG_ANY(visit, potrf) LG_ANY(visit, geqrf) LG_ANY(visit, gesdd) LG_ANY(visit, gees)       \
  LG_ANY(visit, geev) LG_ANY(visit, gges) LG_REAL(visit, gebal) LG_REAL(visit, orgqr) LG_REAL(visit, ormqr)     \
  LG_REAL(visit, syevd) LG_COMPLEX(visit, herk) LG_COMPLEX(visit, ungqr) LG_COMPLEX(visit, unmqr)               \
  LG_COMPLEX(visit, heevd)
// clang-format on

#define LG_DECLARE(name) extern "C" void name##_();
LG_EACH_ROUTINE(LG_DECLARE)

namespace lg::scipy {

inline void* find(const char*, char precision, const char* routine, std::initializer_list<bool>) {
#define LG_MATCH(name) \
  if (precision == *#name && !std::strcmp(routine, &#name[1])) return reinterpret_cast<void*>(name##_);
  LG_EACH_ROUTINE(LG_MATCH)
  return nullptr;
}

[[noreturn]] inline void refuse_size() { current->abandon(Cause::invalid); }

}  // namespace lg::scipy
