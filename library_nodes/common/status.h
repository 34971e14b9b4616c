// How a kernel's failure reaches the caller.
#pragma once

#ifndef LINGRAPH_STANDALONE
#include <string>
#include <vector>
#endif

#include "matrix.h"

namespace lg {

// Numbered as in lingraph/runtime/failures.py.
enum class Cause { none, singular, indefinite, invalid, memory, index, diverged, device, undefined };
// The statuses of Cause::undefined.
enum class Undefined { no, not_real, no_root, no_logarithm, no_solution, repeated, not_stabilisable };

// A kernel's status is LAPACK's `info`, or this.
constexpr int bad_pivots = -1;
#define LG_BAD_PIVOTS "the pivots are not Getrf's, which count from 1 and have i <= ipiv[i] <= n"

// `checks` is what a positive status means.
LG_INLINE bool is_failure(Index status, Cause checks) { return status < 0 || (status > 0 && checks != Cause::none); }

#ifndef LINGRAPH_STANDALONE
// Throws to abandon a call that its caller has interrupted.
extern void (*heed_signals)();

// An array that a callback reads or writes. Its strides count elements, and NumPy knows its dtype by that name.
struct Operand {
  const void* data;
  const char* dtype;
  Index element_bytes;
  Dims shape, strides;
};
using Operands = std::initializer_list<Operand>;

// Throws to abandon the call if Python raises. Null unless lingraph runs the program.
extern void (*call_python)(const char* function, Dims settings, int threads, Operands operands);

// Thrown to abandon a call whose Failure is filled in.
struct Stop {};

// Thrown to abandon a call for a reason that is no node's.
struct Abandon {
  Cause cause;
  std::string reason;
};
#endif

// The first failure of a call. It lives in the program's state.
struct Failure {
  // Nobody attends to a program that DaCe calls by itself, so there results become NaN.
  enum class Policy { unattended, raise, nan } policy = Policy::unattended;
  Cause cause = Cause::none;
  const char* origin = "";
#ifndef LINGRAPH_STANDALONE
  const char* detail = "";
  const char* scope_names = "";
  Index status = 0;
  std::vector<Index> scope, index;
  Index patience = 0;

  // Called on each trip of a loop with the elements that it moves, so that a signal can end the loop.
  LG_HOST_INLINE void tick(Index elements) {
    if (__builtin_expect((patience -= elements) <= 0, false)) patience = 1 << 16, heed_signals();
  }
#endif
};

// Names a running node in errors and records its failures. `scope` has the values of the enclosing loop variables.
struct ErrorContext {
  Failure* failure;
  const char* origin;
  Cause checks;  // what a positive status means; `none` if it is only passed on
  const char* scope_names;
  Dims scope;

  LG_HOST_INLINE bool fails(Index status) const { return is_failure(status, checks); }
  void report(Index status, Dims batch, Index entry) const;
  void refuse(const char* detail, Cause cause = Cause::invalid) const;
  void stop() const;

  LG_HOST_INLINE bool has_failed() const {
    return __atomic_load_n(reinterpret_cast<const int*>(&failure->cause), __ATOMIC_RELAXED);
  }
  LG_HOST_INLINE void stop_if_failed() const {
    if (has_failed()) stop();
  }

  LG_HOST_INLINE bool require(bool condition, const char* detail) const {
    if (!condition) refuse(detail), stop();
    return condition;
  }
};
using Site = ErrorContext;  // graphs that 0.1.0 expanded, and users saved, spell it so

}  // namespace lg
