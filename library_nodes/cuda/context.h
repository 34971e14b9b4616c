// How a program's own kernels name a node that fails.
#pragma once

#include "reporting.h"

namespace lg::cuda {

// The device's record. Each program has a copy of the pointer, which is set as it starts.
__device__ Record* failures;

// As lg::ErrorContext, in a kernel. It can't stop the call, so a failure leaves a harmless value or NaN.
struct ErrorContext {
  const char* origin;
  Cause checks;
  const char* scope_names;
  Dims scope;

  LG_DEVICE_INLINE void report(Index status, Dims batch, Index entry) const {
    if (counts(failures, status))
      keep_first(failures, {cause_of(status, checks), false, origin, "", scope_names, status, entry, scope, batch});
  }

  LG_DEVICE_INLINE void refuse(const char* detail, Cause cause = Cause::invalid) const {
    keep_first(failures, {cause, false, origin, detail, scope_names, 0, 0, scope, {}});
  }

  __device__ bool has_failed() const { return *static_cast<volatile Cause*>(&failures->first.cause) != Cause::none; }

  LG_DEVICE_INLINE bool require(bool condition, const char* detail) const {
    if (!condition) refuse(detail);
    return condition;
  }
};
using Site = ErrorContext;  // graphs that 0.1.0 expanded, and users saved, spell it so

// The first failure in a chain of primitives. It is reported at the end, when no matrix takes up registers.
class Setback {
 public:
  // Whether the status is a failure.
  LG_DEVICE_INLINE bool note(const char* origin, Cause checks, int status) {
    const bool failed = is_failure(status, checks);
    // A refusal goes first, because it raises even where failures only become NaN.
    if (failed && (status_ == 0 || (status < 0 && status_ > 0))) origin_ = origin, checks_ = checks, status_ = status;
    return failed;
  }

  LG_DEVICE_INLINE void report(const ErrorContext& context, Dims batch, Index entry) const {
    if (status_) ErrorContext{origin_, checks_, context.scope_names, context.scope}.report(status_, batch, entry);
  }

 private:
  const char* origin_ = "";
  Cause checks_ = Cause::none;
  int status_ = 0;
};

}  // namespace lg::cuda
