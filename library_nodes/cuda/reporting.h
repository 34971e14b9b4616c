// How a thread writes its failure into the record.
#pragma once

#include "record.h"
#include "warp.h"

namespace lg::cuda {

// Among one node's failures, the one with the lowest index is kept, so that the error is repeatable.
__device__ inline bool precedes(const Report& met, const volatile Report& kept) {
  if (kept.cause == Cause::none) return true;
  if (kept.origin != met.origin) return false;
  LG_UNROLL_BY(1)
  for (int i = 0; i < met.scope.count; ++i)
    if (const Index other = kept.scope.at[i]; other != met.scope.at[i]) return met.scope.at[i] < other;
  return met.entry < kept.entry;
}

template <int Size> __device__ void copy_text(const char* from, char (&to)[Size]) {
  int length = 0;
  LG_UNROLL_BY(1)
  for (; length < Size - 1 && from[length]; ++length) to[length] = from[length];
  while ((from[length] & 0xC0) == 0x80) --length;  // not in the middle of a character
  to[length] = 0;
}

// Its loops stay rolled, because a kernel needs as many registers as any function that it calls.
__device__ inline __attribute__((noinline)) void keep_first(Record* record, const Report& met) {
  // A thread that has been beaten leaves without the lock, so few ever take it.
  for (bool done = false; !done && precedes(met, record->first);) {
    if (atomicCAS(&record->lock, 0, 1) != 0) continue;
    __threadfence();
    if (precedes(met, record->first)) {
      if (!met.text_is_hosts) {
        copy_text(met.origin, record->origin);
        copy_text(met.detail, record->detail);
        copy_text(met.scope_names, record->scope_names);
      }
      // The cause goes last: until then, others don't trust what they compare themselves with.
      LG_UNROLL_BY(1)
      for (unsigned i = sizeof met.cause; i < sizeof met; ++i)
        reinterpret_cast<char*>(&record->first)[i] = reinterpret_cast<const char*>(&met)[i];
      __threadfence();
      record->first.cause = met.cause, *record->alarm = 1;
    }
    __threadfence();
    atomicExch(&record->lock, 0);
    done = true;
  }
}

// For a status that is a failure: whether it is to be recorded, and as what.
__device__ inline bool counts(const Record* record, Index status) { return status < 0 || record->raises; }
__device__ inline Cause cause_of(Index status, Cause checks) {
  return status > 0 ? checks : status == bad_pivots ? Cause::invalid : Cause::device;
}

}  // namespace lg::cuda
