// A call that passed Python's checks, kept so that calls like it can skip them. Those may have other sizes.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "formula.h"
#include "python.h"

namespace lg::caller {

using python::Reference;

// Numbered as in plan.py.
enum class Role { constant, real, integer, symbol, read, written };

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

// What one call fills in. The first three have an entry for each slot, variable and argument.
struct Frame {
  void** slots;
  long long* variables;
  PyObject** arguments;
  Number* numbers;  // for each slot
};

struct Expected {
  Role role;
  int slot;  // for a symbol, its variable
  Reference name, type;
  Reference sample;  // a constant itself, or an array's dtype
  std::intptr_t element_bytes = 0;
  std::vector<Formula> shape, strides;

  // `description` is the role and the slot, and for an array the size of an element, the shape and the strides.
  Expected(PyObject* key, PyObject* value, PyObject* description)
      : role(Role(python::integer_at(description, 0))),
        slot(python::integer_at(description, 1)),
        name(python::hold(key)),
        type(python::hold(value->type)),
        sample(python::hold(is_array() ? python::as_array(value).dtype : value)) {
    if (!is_array()) return;
    element_bytes = python::integer_at(description, 2);
    shape = Formula::all(PyTuple_GetItem(description, 3));
    strides = Formula::all(PyTuple_GetItem(description, 4));
  }

  bool is_array() const { return role >= Role::read; }

  // Checks all but the sizes, and notes the argument in the frame.
  bool take(PyObject* key, PyObject* value, const Frame& frame) const {
    if (value->type != type.get() || !key != !name || (key && !python::equal(key, name.get()))) return false;
    int overflows = 0;
    switch (role) {
      case Role::constant:  // zeros are equal whatever their sign, so of those only the very same object will do
        return value == sample.get() || (python::equal(value, sample.get()) && PyObject_IsTrue(value));
      case Role::real: frame.slots[slot] = &(frame.numbers[slot].real = PyFloat_AsDouble(value)); return true;
      case Role::integer:
        frame.slots[slot] = &(frame.numbers[slot].integer = PyLong_AsLongLongAndOverflow(value, &overflows));
        return !overflows;
      case Role::symbol:
        frame.variables[slot] = PyLong_AsLongLongAndOverflow(value, &overflows);
        return frame.variables[slot] >= 0;
      default: return take(python::as_array(value), frame);
    }
  }

  bool take(const python::Array& array, const Frame& frame) const {
    const int needed = python::Array::aligned | (role == Role::written ? python::Array::writeable : 0);
    if (array.dtype != sample.get() || array.rank != int(shape.size()) || (array.flags & needed) != needed)
      return false;
    frame.slots[slot] = array.data;
    for (int axis = 0; axis < array.rank; ++axis)
      if (const int i = shape[axis].variable(); i >= 0 && frame.variables[i] < 0)
        frame.variables[i] = array.shape[axis];
    return true;
  }

  // As in NumPy, a stride doesn't matter along an axis of one element, or in an array of none.
  bool has_layout(const python::Array& array, const long long* variables) const {
    bool is_empty = false, has_strides = true;
    for (int axis = 0; axis < array.rank; ++axis) {
      if (array.shape[axis] != shape[axis](variables)) return false;
      is_empty |= array.shape[axis] == 0;
      has_strides &= array.shape[axis] == 1 || array.strides[axis] == strides[axis](variables);
    }
    return is_empty || has_strides;
  }

  // From the array's first element to the end of its last.
  std::intptr_t bytes(const python::Array& array) const {
    std::intptr_t total = element_bytes;
    for (int axis = 0; axis < array.rank; ++axis) total += (array.shape[axis] - 1) * array.strides[axis];
    return total;
  }
};

struct Result {
  PyObject* make;  // takes the shape, if that varies
  int slot;
  std::vector<Formula> shape;
};

class Plan {
 public:
  // `description` is what plan.py gives: the arguments, a 0-d array or None for each slot, the results, the slot of
  // each variable or -1, and the conditions.
  Plan(PyObject* args, PyObject* kwargs, PyObject* description)
      : description_(python::hold(description)), conditions_(Formula::all(PyTuple_GetItem(description, 4))) {
    const auto each = [&](int part, auto visit) {
      PyObject* items = PyTuple_GetItem(description, part);
      for (std::intptr_t i = 0; i < PyTuple_Size(items); ++i) visit(PyTuple_GetItem(items, i));
    };
    each_argument(args, kwargs, [&](PyObject* name, PyObject* value) {
      expected_.emplace_back(name, value, PyTuple_GetItem(PyTuple_GetItem(description, 0), expected_.size()));
      return true;
    });
    each(1, [&](PyObject* x) { slots_.push_back(x == &_Py_NoneStruct ? nullptr : python::as_array(x).data); });
    each(2, [&](PyObject* x) {
      results_.push_back({PyTuple_GetItem(x, 0), int(python::integer_at(x, 1)), Formula::all(PyTuple_GetItem(x, 2))});
    });
    each(3, [&](PyObject* x) { variable_slots_.push_back(PyLong_AsLongLong(x)); });
  }

  // No array of a frame needs more entries.
  std::size_t frame_size() const { return std::max({slots_.size(), variable_slots_.size(), expected_.size()}); }

  // Fills the frame, if the arguments are like those remembered.
  bool match(PyObject* args, PyObject* kwargs, const Frame& frame) const {
    if (std::size_t(PyTuple_Size(args) + PyDict_Size(kwargs)) != expected_.size()) return false;
    std::copy(slots_.begin(), slots_.end(), frame.slots);
    std::fill_n(frame.variables, variable_slots_.size(), -1);
    std::size_t i = 0;
    const auto take = [&](PyObject* name, PyObject* value) {
      frame.arguments[i] = value;
      return expected_[i++].take(name, value, frame);
    };
    return each_argument(args, kwargs, take) && has_sizes(frame) && !overlaps(frame);
  }

  // A tuple of new arrays, which also go into their slots.
  Reference make_results(const Frame& frame) const {
    Reference arrays(PyTuple_New(results_.size()));
    for (std::size_t i = 0; arrays && i < results_.size(); ++i) {
      const Result& result = results_[i];
      std::vector<long long> shape;
      for (const Formula& size : result.shape) shape.push_back(size(frame.variables));
      PyObject* array = shape.empty() ? PyObject_CallNoArgs(result.make)
                                      : PyObject_CallFunction(result.make, "(N)", python::tuple_of(shape));
      if (!array) return nullptr;
      frame.slots[result.slot] = python::as_array(array).data;
      PyTuple_SetItem(arrays.get(), i, array);
    }
    return arrays;
  }

 private:
  bool has_sizes(const Frame& frame) const {
    // A variable that fits in 32 bits reads the same as any integer type, on a little-endian machine.
    static_assert(std::endian::native == std::endian::little);
    for (std::size_t i = 0; i < variable_slots_.size(); ++i) {
      if (frame.variables[i] > INT32_MAX) return false;
      if (variable_slots_[i] >= 0) frame.slots[variable_slots_[i]] = &frame.variables[i];
    }
    for (std::size_t i = 0; i < expected_.size(); ++i)
      if (expected_[i].is_array() && !expected_[i].has_layout(python::as_array(frame.arguments[i]), frame.variables))
        return false;
    return std::ranges::all_of(conditions_, [&](const Formula& margin) { return margin(frame.variables) >= 0; });
  }

  // May take interleaved arrays for overlapping, which only sends the call through Python's checks.
  bool overlaps(const Frame& frame) const {
    for (std::size_t i = 0; i < expected_.size(); ++i)
      for (std::size_t j = 0; expected_[i].role == Role::written && j < expected_.size(); ++j) {
        if (i == j || !expected_[j].is_array()) continue;
        const python::Array &a = python::as_array(frame.arguments[i]), &b = python::as_array(frame.arguments[j]);
        const auto gap = reinterpret_cast<std::intptr_t>(b.data) - reinterpret_cast<std::intptr_t>(a.data);
        if (gap < expected_[i].bytes(a) && -gap < expected_[j].bytes(b)) return true;
      }
    return false;
  }

  Reference description_;
  std::vector<Formula> conditions_;
  std::vector<Expected> expected_;
  std::vector<void*> slots_;
  std::vector<Result> results_;
  std::vector<int> variable_slots_;
};

}  // namespace lg::caller
