// A call that passed Python's checks, kept so that calls just like it can skip them.
#pragma once

#include <algorithm>
#include <vector>

#include "python.h"

namespace lg::caller {

using python::Reference;

// Numbered as in program.py.
enum class Role { constant, real, integer, read, written };

union Number {
  double real;
  long long integer;
};

// Calls visit(name or null, value) for each argument in order, until it returns false.
template <class F> bool each_argument(PyObject* args, PyObject* kwargs, F visit) {
  for (std::intptr_t i = 0, count = PyTuple_Size(args); i < count; ++i)
    if (!visit(nullptr, PyTuple_GetItem(args, i))) return false;
  PyObject *name, *value;
  for (std::intptr_t position = 0; PyDict_Next(kwargs, &position, &name, &value);)
    if (!visit(name, value)) return false;
  return true;
}

struct Expected {
  Role role;
  int slot;
  Reference name, type;
  Reference sample;  // a constant itself, or an array's dtype
  std::vector<std::intptr_t> shape, strides;
  std::intptr_t bytes;  // from an array's first element to the end of its last

  // `description` is the role, the slot and the size of an element.
  Expected(PyObject* key, PyObject* value, PyObject* description)
      : role(Role(python::integer_at(description, 0))),
        slot(python::integer_at(description, 1)),
        name(python::hold(key)),
        type(python::hold(value->type)),
        sample(python::hold(is_array() ? python::as_array(value).dtype : value)),
        bytes(python::integer_at(description, 2)) {
    if (!is_array()) return;
    const python::Array& array = python::as_array(value);
    shape.assign(array.shape, array.shape + array.rank);
    strides.assign(array.strides, array.strides + array.rank);
    for (int axis = 0; axis < array.rank; ++axis) bytes += (shape[axis] - 1) * strides[axis];
  }

  bool is_array() const { return role >= Role::read; }

  bool matches(PyObject* key, PyObject* value) const {
    if (value->type != type.get() || !key != !name || (key && !python::equal(key, name.get()))) return false;
    // Zeros are equal whatever their sign, so of those only the very same object will do.
    if (role == Role::constant)
      return value == sample.get() || (python::equal(value, sample.get()) && PyObject_IsTrue(value));
    if (!is_array()) return true;
    const python::Array& array = python::as_array(value);
    const int needed = python::Array::aligned | (role == Role::written ? python::Array::writeable : 0);
    return array.dtype == sample.get() && array.rank == int(shape.size()) && (array.flags & needed) == needed &&
           std::equal(shape.begin(), shape.end(), array.shape) &&
           std::equal(strides.begin(), strides.end(), array.strides);
  }
};

class Plan {
 public:
  // `numbers` has a 0-d array or None for each slot, and `makers` a function and a slot for each result.
  Plan(PyObject* args, PyObject* kwargs, PyObject* roles, PyObject* numbers, PyObject* makers)
      : numbers_(python::hold(numbers)), makers_(python::hold(makers)) {
    each_argument(args, kwargs, [&](PyObject* name, PyObject* value) {
      expected_.emplace_back(name, value, PyTuple_GetItem(roles, expected_.size()));
      return true;
    });
    for (std::intptr_t slot = 0; slot < PyTuple_Size(numbers); ++slot) {
      PyObject* number = PyTuple_GetItem(numbers, slot);
      slots_.push_back(number == &_Py_NoneStruct ? nullptr : python::as_array(number).data);
    }
  }

  std::size_t slot_count() const { return slots_.size(); }

  // Fills `slots`, some with addresses in `numbers`, if the arguments are like those remembered.
  bool match(PyObject* args, PyObject* kwargs, void** slots, Number* numbers) const {
    if (std::size_t(PyTuple_Size(args) + PyDict_Size(kwargs)) != expected_.size()) return false;
    std::copy(slots_.begin(), slots_.end(), slots);
    const Expected* next = expected_.data();
    const auto take = [&](PyObject* name, PyObject* value) {
      const Expected& argument = *next++;
      if (!argument.matches(name, value)) return false;
      if (argument.is_array()) slots[argument.slot] = python::as_array(value).data;
      if (argument.role == Role::real) slots[argument.slot] = &(numbers[argument.slot].real = PyFloat_AsDouble(value));
      int overflows = 0;
      if (argument.role == Role::integer)
        slots[argument.slot] = &(numbers[argument.slot].integer = PyLong_AsLongLongAndOverflow(value, &overflows));
      return !overflows;
    };
    return each_argument(args, kwargs, take) && !overlaps(slots);
  }

  // A tuple of new arrays, which also go into their slots.
  Reference make_results(void** slots) const {
    const std::intptr_t count = PyTuple_Size(makers_.get());
    Reference results(PyTuple_New(count));
    for (std::intptr_t i = 0; results && i < count; ++i) {
      PyObject* maker = PyTuple_GetItem(makers_.get(), i);
      PyObject* array = PyObject_CallNoArgs(PyTuple_GetItem(maker, 0));
      if (!array) return nullptr;
      slots[python::integer_at(maker, 1)] = python::as_array(array).data;
      PyTuple_SetItem(results.get(), i, array);
    }
    return results;
  }

 private:
  // May take interleaved arrays for overlapping, which only sends the call through Python's checks.
  bool overlaps(void* const* slots) const {
    for (const Expected& a : expected_)
      for (const Expected& b : expected_) {
        if (a.role != Role::written || !b.is_array() || &a == &b) continue;
        const auto gap =
            reinterpret_cast<std::intptr_t>(slots[b.slot]) - reinterpret_cast<std::intptr_t>(slots[a.slot]);
        if (gap < a.bytes && -gap < b.bytes) return true;
      }
    return false;
  }

  std::vector<Expected> expected_;
  std::vector<void*> slots_;
  Reference numbers_, makers_;
};

}  // namespace lg::caller
