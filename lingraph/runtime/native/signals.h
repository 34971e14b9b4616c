// Runs Python's signal handlers in the middle of a long call.
#pragma once

#include <chrono>

#include "python.h"

namespace lg::caller {

// Thrown with a Python exception set.
struct Interrupted {};

inline void heed_signals() {
  constexpr double interval = 0.2;  // taking the GIL from a busy thread takes 5 ms
  static thread_local double last = 0;
  const double now = std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  if (now < last + interval) return;
  last = now;
  const int gil = PyGILState_Ensure();
  const bool raised = PyErr_CheckSignals();
  PyGILState_Release(gil);
  if (raised) throw Interrupted{};
}

}  // namespace lg::caller
