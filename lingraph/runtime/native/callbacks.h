// Hands a callback's operands to Python, in the middle of a call.
#pragma once

#include "common/status.h"
#include "python.h"
#include "signals.h"

namespace lg::caller {

// `dispatch` in runtime/callbacks.py.
inline PyObject* dispatcher = nullptr;

inline PyObject* scaled(Dims values, Index factor) {
  PyObject* tuple = PyTuple_New(values.size());
  for (std::size_t i = 0; tuple && i < values.size(); ++i)
    PyTuple_SetItem(tuple, i, PyLong_FromLongLong(values.begin()[i] * factor));
  return tuple;
}

// The arguments that make a numpy.ndarray of the operand's own memory.
inline PyObject* described(const Operand& x) {
  Index low = 0, high = 0;
  for (std::size_t axis = 0; volume(x.shape) && axis < x.shape.size(); ++axis) {
    const Index reach = (x.shape.begin()[axis] - 1) * x.strides.begin()[axis] * x.element_bytes;
    (reach < 0 ? low : high) += reach;
  }
  char* start = static_cast<char*>(const_cast<void*>(x.data)) + low;
  PyObject* memory = PyMemoryView_FromMemory(start, high - low + x.element_bytes, /* PyBUF_WRITE */ 0x200);
  return Py_BuildValue("NsNLN", scaled(x.shape, 1), x.dtype, memory, (long long)-low,
                       scaled(x.strides, x.element_bytes));
}

inline void call_python(const char* function, Dims settings, int threads, Operands operands) {
  const int gil = PyGILState_Ensure();
  PyObject* arrays = PyTuple_New(operands.size());
  for (std::size_t i = 0; arrays && i < operands.size(); ++i)
    PyTuple_SetItem(arrays, i, described(operands.begin()[i]));
  const bool raised =
      !python::Reference(PyObject_CallFunction(dispatcher, "sNiN", function, scaled(settings, 1), threads, arrays));
  PyGILState_Release(gil);
  if (raised) throw Interrupted{};
}

}  // namespace lg::caller
