// Finds BLAS and LAPACK routines in the running interpreter's SciPy.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

// Part of Python's stable ABI. Declaring it here spares users Python's headers.
extern "C" {
typedef struct _object PyObject;
int PyGILState_Ensure();
void PyGILState_Release(int);
PyObject* PyImport_ImportModule(const char*);
PyObject* PyObject_GetAttrString(PyObject*, const char*);
PyObject* PyDict_GetItemString(PyObject*, const char*);
const char* PyCapsule_GetName(PyObject*);
void* PyCapsule_GetPointer(PyObject*, const char*);
void PyErr_Clear();
void Py_DecRef(PyObject*);
}

namespace lg::scipy {

// A capsule is named by its C signature, as in "void (char *, int *, d *)". ILP64 builds have other integers there.
inline bool takes(std::string_view signature, std::initializer_list<bool> are_ints) {
  for (const bool is_int : are_ints) {
    const auto start = signature.find_first_of("(,");
    if (start == signature.npos) return false;
    signature.remove_prefix(signature.find_first_not_of(' ', start + 1));
    if (signature.starts_with("int *") != is_int) return false;
  }
  return signature.find(',') == signature.npos;
}

inline void* find(const char* module_name, char precision, const char* name, std::initializer_list<bool> are_ints) {
  const std::string routine = precision + std::string(name);
  const int gil = PyGILState_Ensure();
  PyObject* module = PyImport_ImportModule(module_name);
  PyObject* capsules = module ? PyObject_GetAttrString(module, "__pyx_capi__") : nullptr;
  PyObject* capsule = capsules ? PyDict_GetItemString(capsules, routine.c_str()) : nullptr;
  const char* signature = capsule ? PyCapsule_GetName(capsule) : nullptr;
  void* address = signature ? PyCapsule_GetPointer(capsule, signature) : nullptr;
  const bool fits = address && takes(signature, are_ints);
  PyErr_Clear();
  Py_DecRef(capsules);
  Py_DecRef(module);
  PyGILState_Release(gil);
  if (!address) throw std::runtime_error(routine);
  if (!fits) throw std::domain_error(routine);
  return address;
}

[[noreturn]] inline void refuse_size() { throw std::length_error("size"); }

}  // namespace lg::scipy
