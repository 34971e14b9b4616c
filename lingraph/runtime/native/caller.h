// The Python functions that run a program. The GIL guards everything here, and is released
// while the program runs.
#pragma once

#include <alloca.h>

#include <exception>
#include <stdexcept>
#include <utility>

#include "callbacks.h"
#include "entry.h"
#include "plan.h"
#include "signals.h"
#include "transients.h"

namespace lg::caller {

using python::tuple_of;

class Program {
 public:
  Program(const Entry& entry, Failure::Policy policy, PyObject* raiser)
      : entry_(entry), policy_(policy), raiser_(python::hold(raiser)) {}
  ~Program() {
    for (const State& state : idle_) entry_.finish(state.pointer);
  }

  // Returns false with a Python exception set. Calls that overlap in time each have a state of their own.
  bool run(void* const* slots) {
    State state;
    if (!idle_.empty()) state = std::move(idle_.back()), idle_.pop_back();
    std::exception_ptr thrown;
    Abandon abandoned{};
    bool interrupted = false;
    void* thread = PyEval_SaveThread();
    try {
      prepare(state, slots);
      const Transients transients;
      entry_.run(state.pointer, slots);
    } catch (const Stop&) {
    } catch (const Interrupted&) {
      interrupted = true;
    } catch (const Abandon& error) {
      abandoned = error;
    } catch (const std::exception&) {
      thrown = std::current_exception();
    }
    PyEval_RestoreThread(thread);

    Failure* failure = state.pointer ? entry_.failure(state.pointer) : nullptr;
    const bool failed = failure && failure->cause != Cause::none;
    if (failed && !interrupted) report(*failure);
    if (failed) *failure = {policy_};
    if (state.pointer) idle_.push_back(std::move(state));
    if (failed || interrupted) return false;
    if (thrown) std::rethrow_exception(thrown);
    if (abandoned.cause != Cause::none) report({.cause = abandoned.cause, .detail = abandoned.reason.c_str()});
    return abandoned.cause == Cause::none;
  }

  // The most recent first.
  std::vector<std::shared_ptr<const Plan>> plans;

 private:
  struct State {
    void* pointer = nullptr;
    std::vector<Index> sizes;
  };

  void prepare(State& state, void* const* slots) const {
    std::vector<Index> sizes = entry_.sizes(slots);
    if (state.pointer && state.sizes == sizes) return;
    if (state.pointer) entry_.finish(std::exchange(state.pointer, nullptr));
    state = {entry_.start(slots), std::move(sizes)};
    if (!state.pointer) throw std::runtime_error("the program could not be initialised");
    if (Failure* failure = entry_.failure(state.pointer)) failure->policy = policy_;
  }

  void report(const Failure& f) const {
    PyObject_CallFunction(raiser_.get(), "issLsNN", int(f.cause), f.origin, f.detail, (long long)f.status,
                          f.scope_names, tuple_of(f.scope), tuple_of(f.index));
  }

  const Entry& entry_;
  Failure::Policy policy_;
  Reference raiser_;
  std::vector<State> idle_;
};

inline Program& program_in(PyObject* handle) { return *static_cast<Program*>(PyCapsule_GetPointer(handle, nullptr)); }

// open(address of lingraph_entry, whether failures raise, the function that raises them) -> handle
inline PyObject* open(PyObject* const* arguments) {
  const Entry* entry = reinterpret_cast<const Entry* (*)()>(PyLong_AsVoidPtr(arguments[0]))();
  const auto policy = PyObject_IsTrue(arguments[1]) ? Failure::Policy::raise : Failure::Policy::nan;
  return PyCapsule_New(new Program(*entry, policy, arguments[2]), nullptr,
                       [](PyObject* handle) { delete &program_in(handle); });
}

// run(handle, an array or an address for each slot)
inline PyObject* run(PyObject* const* arguments) {
  std::vector<void*> slots(PyTuple_Size(arguments[1]));
  for (std::size_t i = 0; i < slots.size(); ++i) {
    PyObject* item = PyTuple_GetItem(arguments[1], i);
    slots[i] = item->type == &PyLong_Type ? PyLong_AsVoidPtr(item) : python::as_array(item).data;
  }
  return program_in(arguments[0]).run(slots.data()) ? python::none() : nullptr;
}

// remember(handle, args, kwargs, the description of the plan)
inline PyObject* remember(PyObject* const* arguments) {
  constexpr std::size_t most_plans = 16;
  auto& plans = program_in(arguments[0]).plans;
  plans.insert(plans.begin(), std::make_shared<Plan>(arguments[1], arguments[2], arguments[3]));
  if (plans.size() > most_plans) plans.pop_back();
  return python::none();
}

// replay(handle, args, kwargs) -> the results, or None if no plan matches
inline PyObject* replay(PyObject* const* arguments) {
  Program& program = program_in(arguments[0]);
  for (std::size_t i = 0; i < program.plans.size(); ++i) {
    const auto plan = program.plans[i];  // another thread may drop it meanwhile
    const std::size_t bytes = plan->frame_size() * sizeof(Number);
    void *slots = alloca(bytes), *variables = alloca(bytes), *given = alloca(bytes), *numbers = alloca(bytes);
    const Frame frame{static_cast<void**>(slots), static_cast<long long*>(variables), static_cast<PyObject**>(given),
                      static_cast<Number*>(numbers)};
    if (!plan->match(arguments[1], arguments[2], frame)) continue;
    Reference results = plan->make_results(frame);
    return results && program.run(frame.slots) ? results.release() : nullptr;
  }
  return python::none();
}

// inspect(a matrix) -> some of its fields, as the caller sees them
inline PyObject* inspect(PyObject* const* arguments) {
  const python::Array& a = python::as_array(arguments[0]);
  if (a.rank != 2) return python::none();
  return Py_BuildValue("ninnni", a.data, a.rank, a.shape[1], a.strides[1], a.dtype, a.flags);
}

template <auto Function> PyObject* callable() {
  static PyMethodDef definition{"lingraph", [](PyObject*, PyObject* const* arguments, std::intptr_t) -> PyObject* {
                                  try {
                                    return Function(arguments);
                                  } catch (const std::bad_alloc&) {
                                    return PyErr_NoMemory();
                                  } catch (const std::exception& error) {
                                    PyErr_SetString(PyExc_RuntimeError, error.what());
                                    return nullptr;
                                  }
                                }};
  return PyCFunction_NewEx(&definition, nullptr, nullptr);
}

inline PyObject* connect(PyObject* dispatch) {
  dispatcher = python::hold(dispatch).release();
  lg::call_python = call_python;
  lg::heed_signals = heed_signals;
  return Py_BuildValue("{sNsNsNsNsN}", "open", callable<open>(), "run", callable<run>(), "remember",
                       callable<remember>(), "replay", callable<replay>(), "inspect", callable<inspect>());
}

}  // namespace lg::caller
