// Calls Python from compiled code.
#pragma once

#include <omp.h>

#include "../common/status.h"
#include "threads.h"

namespace lg {

// A Python exception can't leave a parallel region, and a program that DaCe runs has no way to Python.
inline void callback(const ErrorContext& context, const char* function, Dims settings, double work, Operands operands) {
  if (context.require(call_python && omp_get_level() == 0, "a callback runs only under lingraph, and outside any map"))
    call_python(function, settings, threads_for(work), operands);
}

}  // namespace lg
