// Precompiled, and put in front of a traced program. Of DaCe's headers, it has only those that such a program needs.
#define LINGRAPH_PREBUILT

#include "arithmetic.h"
// These need it first.
#include <dace/alloc.h>
#include <dace/copy.h>

#include "cpu/kernels.h"
#include "entry.h"

// Better matches than DaCe's own templates: a graph's temporaries then come from the workspace,
// and are given back even if the call is abandoned.
namespace dace {

template <class T>
  requires std::is_trivially_destructible_v<T>
inline T* aligned_new_array(std::size_t size, std::size_t alignment) {
  size = lg::length(size);  // that of an empty slice may be negative
  if (alignment > 64) return new (std::align_val_t(alignment)) T[size];
  return static_cast<T*>(lg::new_transient(size, sizeof(T)));
}

template <class T>
  requires std::is_trivially_destructible_v<T>
inline void aligned_delete_array(T* array, std::size_t alignment) {
  if (alignment > 64) ::operator delete[](array, std::align_val_t(alignment));
  else lg::delete_transient(array);
}

}  // namespace dace
