// GPU memory from CuPy's pool.
#pragma once

#include "cuda/allocator.h"
#include "signals.h"

namespace lg::caller {

// `cupy.cuda.alloc`.
inline PyObject* gpu_allocate = nullptr;

inline cuda::Allocation take_gpu_memory(std::size_t bytes) {
  const int gil = PyGILState_Ensure();
  cuda::Allocation made{nullptr, PyObject_CallFunction(gpu_allocate, "n", bytes)};
  if (made.owner)
    made.memory =
        PyLong_AsVoidPtr(python::Reference(PyObject_GetAttrString(static_cast<PyObject*>(made.owner), "ptr")).get());
  const bool raised = !made.owner && !PyErr_ExceptionMatches(PyExc_MemoryError);
  if (!made.owner && !raised) PyErr_Clear();
  PyGILState_Release(gil);
  if (raised) throw Interrupted{};
  return made;
}

inline void drop_gpu_memory(cuda::Allocation held) {
  const int gil = PyGILState_Ensure();
  Py_DecRef(static_cast<PyObject*>(held.owner));
  PyGILState_Release(gil);
}

inline const cuda::Allocator* gpu_allocator(PyObject* allocate) {
  static constexpr cuda::Allocator allocator{take_gpu_memory, drop_gpu_memory};
  return gpu_allocate = python::hold(allocate).release(), &allocator;
}

}  // namespace lg::caller
