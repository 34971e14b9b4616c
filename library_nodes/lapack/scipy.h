// Calls BLAS and LAPACK: SciPy's, or in an exported function the system's.
#pragma once

#include <atomic>

#include "../common/number.h"
#ifdef LINGRAPH_STANDALONE
#include "linked.h"
#else
#include "capsules.h"
#endif

namespace lg::scipy {

constexpr const char* blas = "scipy.linalg.cython_blas";
constexpr const char* lapack = "scipy.linalg.cython_lapack";

// Fortran takes everything by address, and sizes as 32-bit integers.
template <class V> struct Argument {
  V value;
  void* address() { return &value; }
};
template <class V> struct Argument<V*> {
  V* value;
  void* address() { return const_cast<std::remove_const_t<V>*>(value); }
};
template <> struct Argument<Index> {
  int value;
  Argument(Index size) : value(size) {
    if (value != size) refuse_size();
  }
  void* address() { return &value; }
};

template <class V>
constexpr bool is_int = std::is_same_v<V, Index> || std::is_same_v<std::remove_const_t<std::remove_pointer_t<V>>, int>;

// One routine in the precision of T, looked up at its first call.
template <class T> struct Routine {
  const char *module, *name;
  std::atomic<void*> address{};

  template <class... V> void operator()(V... values) {
    constexpr char precision = "sdcz"[2 * is_complex<T> + (sizeof(Real<T>) == 8)];
    if (!address) address = find(module, precision, name, {is_int<V>...});
    // Fortran also takes the length of each letter, after all else. Other routines ignore these.
    using Length = std::size_t;
    using Function = void (*)(std::conditional_t<true, void*, V>..., Length, Length, Length, Length);
    reinterpret_cast<Function>(address.load())(Argument<V>{values}.address()..., 1, 1, 1, 1);
  }
};

}  // namespace lg::scipy
