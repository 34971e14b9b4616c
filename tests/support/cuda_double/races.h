// Finds data races: two threads of a launch touch a byte with no barrier between, one writes, and one is not atomic.
// It needs no unlucky order of the threads, because it compares each access with all the earlier ones.
#pragma once

#include <cstddef>

namespace gpu_double {

// A volatile access counts as atomic, as it does in PTX.
enum Kind { plain_read, plain_write, atomic_read, atomic_write };

// Does nothing outside a kernel.
void note_access(const volatile void* address, std::size_t bytes, Kind kind);
void forget_accesses();

// A thread holds a lock from an atomicCAS that succeeds and a fence, until an atomicExch at that address.
// Meanwhile its accesses count as atomic. Locks are not told apart.
void note_swap(const void* address);
void note_fence();
void note_exchange(const void* address);

}  // namespace gpu_double
