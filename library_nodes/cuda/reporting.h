// How a thread writes its failure into the record.
#pragma once

#include "record.h"

namespace lg::cuda {

// Among one node's failures, the one with the lowest index is kept, so that the error is repeatable.
__device__ inline bool precedes(const Report& met, const volatile Report& kept) {
  if (kept.cause == Cause::none) return true;
  if (kept.origin != met.origin) return false;
  for (int i = 0; i < met.scope.count; ++i)
    if (const Index other = kept.scope.at[i]; other != met.scope.at[i]) return met.scope.at[i] < other;
  return met.entry < kept.entry;
}

template <int Size> __device__ void copy_text(const char* from, char (&to)[Size]) {
  int length = 0;
  for (; length < Size - 1 && from[length]; ++length) to[length] = from[length];
  while ((from[length] & 0xC0) == 0x80) --length;  // not in the middle of a character
  to[length] = 0;
}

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
      Report pending = met;
      pending.cause = record->first.cause;
      record->first = pending;
      __threadfence();
      record->first.cause = met.cause;
    }
    __threadfence();
    atomicExch(&record->lock, 0);
    done = true;
  }
}

// `met` has a status that is a failure.
__device__ inline void keep_status(Record* record, Report met) {
  if (met.status < 0) met.cause = met.status == bad_pivots ? Cause::invalid : Cause::device;
  if (met.status < 0 || record->raises) keep_first(record, met);
}

}  // namespace lg::cuda
