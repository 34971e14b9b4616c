#include "status.h"

#include <omp.h>

#include <cstdio>
#include <tuple>

namespace lg {

void (*heed_signals)() = [] {};
void (*call_python)(const char*, Dims, int, Operands) = nullptr;

namespace {

// Threads meet a node's failures in any order. Keeping the lowest index makes the error repeatable.
void keep_first(Failure& kept, Failure met) {
  met.policy = kept.policy;
#pragma omp critical(lingraph_failure)
  if (kept.cause == Cause::none ||
      (kept.origin == met.origin && std::tie(met.scope, met.index) < std::tie(kept.scope, kept.index)))
    kept = std::move(met);
}

Failure failure_at(const ErrorContext& context, Cause cause, const char* detail) {
  return {{}, cause, context.origin, detail, context.scope_names, 0, context.scope, {}};
}

}  // namespace

void ErrorContext::report(Index status, Dims batch, Index entry) const {
  if (status == bad_pivots) return refuse(LG_BAD_PIVOTS);
  if (failure->policy != Failure::Policy::raise) return;
  Failure met = failure_at(*this, checks, "");
  met.status = status;
  met.index.resize(batch.size());
  for (Index axis = batch.size(); axis--; entry /= batch.begin()[axis]) met.index[axis] = entry % batch.begin()[axis];
  keep_first(*failure, std::move(met));
}

void ErrorContext::refuse(const char* detail, Cause cause) const {
  if (failure->policy == Failure::Policy::unattended) std::fprintf(stderr, "lingraph: %s: %s\n", origin, detail);
  else keep_first(*failure, failure_at(*this, cause, detail));
}

// An exception can't leave a parallel region: there the next node after it stops the call.
void ErrorContext::stop() const {
  if (failure->policy != Failure::Policy::unattended && omp_get_level() == 0) throw Stop{};
}

}  // namespace lg
