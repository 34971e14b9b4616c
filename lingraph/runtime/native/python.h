// The part of Python's stable ABI that the caller uses, and the head of a NumPy array.
// Declaring them here spares users the headers of both.
#pragma once

#include <cstdint>
#include <memory>

extern "C" {

struct _object {
  std::intptr_t references;
  _object* type;
};
using PyObject = _object;

struct PyMethodDef {
  const char* name;
  PyObject* (*function)(PyObject* self, PyObject* const* arguments, std::intptr_t count);
  int flags = 0x80;  // METH_FASTCALL
  const char* documentation = nullptr;
};

extern PyObject *PyExc_MemoryError, *PyExc_RuntimeError, _Py_NoneStruct, PyLong_Type;

void Py_IncRef(PyObject*);
void Py_DecRef(PyObject*);
PyObject* Py_BuildValue(const char*, ...);
PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject*, PyObject*);
PyObject* PyCapsule_New(void*, const char*, void (*)(PyObject*));
void* PyCapsule_GetPointer(PyObject*, const char*);
int PyDict_Next(PyObject*, std::intptr_t*, PyObject**, PyObject**);
std::intptr_t PyDict_Size(PyObject*);
int PyErr_CheckSignals();
void PyErr_Clear();
int PyErr_ExceptionMatches(PyObject*);
void PyErr_SetString(PyObject*, const char*);
PyObject* PyErr_NoMemory();
void* PyEval_SaveThread();
void PyEval_RestoreThread(void*);
double PyFloat_AsDouble(PyObject*);
int PyGILState_Ensure();
void PyGILState_Release(int);
long long PyLong_AsLongLong(PyObject*);
long long PyLong_AsLongLongAndOverflow(PyObject*, int*);
void* PyLong_AsVoidPtr(PyObject*);
PyObject* PyLong_FromLongLong(long long);
PyObject* PyMemoryView_FromMemory(char*, std::intptr_t, int);
PyObject* PyObject_CallFunction(PyObject*, const char*, ...);
PyObject* PyObject_CallNoArgs(PyObject*);
PyObject* PyObject_GetAttrString(PyObject*, const char*);
int PyObject_IsTrue(PyObject*);
int PyObject_RichCompareBool(PyObject*, PyObject*, int);
PyObject* PyTuple_GetItem(PyObject*, std::intptr_t);
PyObject* PyTuple_New(std::intptr_t);
int PyTuple_SetItem(PyObject*, std::intptr_t, PyObject*);
std::intptr_t PyTuple_Size(PyObject*);

}  // extern "C"

namespace lg::python {

struct Array : PyObject {
  static constexpr int aligned = 0x100, writeable = 0x400;
  char* data;
  int rank;
  std::intptr_t *shape, *strides;
  PyObject *base, *dtype;
  int flags;
};

inline const Array& as_array(PyObject* object) { return *static_cast<Array*>(object); }

// Must be dropped with the GIL held.
struct Drop {
  void operator()(PyObject* object) const { Py_DecRef(object); }
};
using Reference = std::unique_ptr<PyObject, Drop>;

inline Reference hold(PyObject* object) {
  Py_IncRef(object);
  return Reference(object);
}

inline PyObject* none() { return hold(&_Py_NoneStruct).release(); }
inline bool equal(PyObject* a, PyObject* b) { return a == b || PyObject_RichCompareBool(a, b, /* Py_EQ */ 2) == 1; }
inline long long integer_at(PyObject* tuple, int i) { return PyLong_AsLongLong(PyTuple_GetItem(tuple, i)); }

PyObject* tuple_of(const auto& integers) {
  PyObject* tuple = PyTuple_New(integers.size());
  for (std::size_t i = 0; tuple && i < integers.size(); ++i)
    PyTuple_SetItem(tuple, i, PyLong_FromLongLong(integers[i]));
  return tuple;
}

}  // namespace lg::python
