// What code compiled with -fsanitize=thread calls at each access to memory. These take the place of libtsan.
#include <cstdint>
#include <cstring>

#include "races.h"
#include "sectors.h"
#include "threads.h"

using namespace gpu_double;

static void plain_access(const void* instruction, const void* at, std::size_t bytes, Kind kind) {
  if (running.watch == Watch::sectors && is_device_address(at)) note_request(instruction, at, bytes);
  note_access(at, bytes, kind);
}
#define PLAIN_ACCESS(at, bytes, kind) plain_access(__builtin_return_address(0), at, bytes, kind)

#define ACCESSES(bytes)                                                               \
  void __tsan_read##bytes(void* at) { PLAIN_ACCESS(at, bytes, plain_read); }          \
  void __tsan_write##bytes(void* at) { PLAIN_ACCESS(at, bytes, plain_write); }        \
  void __tsan_volatile_read##bytes(void* at) { note_access(at, bytes, atomic_read); } \
  void __tsan_volatile_write##bytes(void* at) { note_access(at, bytes, atomic_write); }

#define UPDATE(bits, T, name, builtin)                                                     \
  T __tsan_atomic##bits##_##name(T* at, T value, int) {                                    \
    return note_access(at, sizeof(T), atomic_write), builtin(at, value, __ATOMIC_SEQ_CST); \
  }

#define COMPARE(bits, T, strength)                                                                      \
  bool __tsan_atomic##bits##_compare_exchange_##strength(T* at, T* expected, T value, int, int) {       \
    note_access(at, sizeof(T), atomic_write);                                                           \
    return __atomic_compare_exchange_n(at, expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST); \
  }

#define ATOMICS(bits, T)                                                                   \
  T __tsan_atomic##bits##_load(T* at, int) {                                               \
    return note_access(at, sizeof(T), atomic_read), __atomic_load_n(at, __ATOMIC_SEQ_CST); \
  }                                                                                        \
  UPDATE(bits, T, store, __atomic_exchange_n)                                              \
  UPDATE(bits, T, exchange, __atomic_exchange_n)                                           \
  UPDATE(bits, T, fetch_add, __atomic_fetch_add)                                           \
  UPDATE(bits, T, fetch_sub, __atomic_fetch_sub)                                           \
  UPDATE(bits, T, fetch_and, __atomic_fetch_and)                                           \
  UPDATE(bits, T, fetch_or, __atomic_fetch_or)                                             \
  UPDATE(bits, T, fetch_xor, __atomic_fetch_xor)                                           \
  COMPARE(bits, T, strong)                                                                 \
  COMPARE(bits, T, weak)

extern "C" {

ACCESSES(1)
ACCESSES(2)
ACCESSES(4)
ACCESSES(8)
ACCESSES(16)
ATOMICS(8, std::uint8_t)
ATOMICS(16, std::uint16_t)
ATOMICS(32, std::uint32_t)
ATOMICS(64, std::uint64_t)

void __tsan_init() {}
void __tsan_vptr_update(void* at, void*) { note_access(at, sizeof(void*), plain_write); }
void __tsan_read_range(void* at, std::size_t bytes) { PLAIN_ACCESS(at, bytes, plain_read); }
void __tsan_write_range(void* at, std::size_t bytes) { PLAIN_ACCESS(at, bytes, plain_write); }

// The compiler leaves these functions to libtsan's interceptors, so the double's nvcc renames the calls to them.
void* hooked_memmove(void* to, const void* from, std::size_t bytes) {
  note_access(from, bytes, plain_read), note_access(to, bytes, plain_write);
  return std::memmove(to, from, bytes);
}
void* hooked_memcpy(void* to, const void* from, std::size_t bytes) { return hooked_memmove(to, from, bytes); }
void* hooked_memset(void* to, int byte, std::size_t bytes) {
  return note_access(to, bytes, plain_write), std::memset(to, byte, bytes);
}

// Without nvcc, DaCe's atomic updates are OpenMP's atomics or critical sections.
static const char critical = 0;
void hooked_GOMP_critical_start() { note_swap(&critical), note_fence(); }
void hooked_GOMP_critical_end() { note_exchange(&critical); }

}  // extern "C"
