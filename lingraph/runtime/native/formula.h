// A size as a function of a call's symbols.
#pragma once

#include <alloca.h>

#include <algorithm>
#include <vector>

#include "python.h"

namespace lg::caller {

class Formula {
 public:
  // What a formula gives if it overflows or divides by zero. No shape or condition accepts it.
  static constexpr long long invalid = INT64_MIN;

  // `code` is a tuple of instructions in postfix order, each followed by its operand.
  explicit Formula(PyObject* code) {
    for (std::intptr_t i = 0; i < PyTuple_Size(code); i += 2)
      steps_.push_back({Code(python::integer_at(code, i)), python::integer_at(code, i + 1)});
  }

  static std::vector<Formula> all(PyObject* codes) {
    std::vector<Formula> formulas;
    for (std::intptr_t i = 0; i < PyTuple_Size(codes); ++i) formulas.emplace_back(PyTuple_GetItem(codes, i));
    return formulas;
  }

  // The variable that it is, or -1 if it is anything else.
  int variable() const { return steps_.size() == 1 && steps_[0].code == Code::variable ? steps_[0].operand : -1; }

  long long operator()(const long long* variables) const {
    return steps_.size() == 1 ? steps_[0].value(variables) : run(variables);
  }

 private:
  // Numbered as in plan.py.
  enum class Code { number, variable, add, multiply, divide, min, max };

  struct Step {
    Code code;
    long long operand;
    long long value(const long long* variables) const { return code == Code::number ? operand : variables[operand]; }
  };

  long long run(const long long* variables) const {
    auto* top = static_cast<long long*>(alloca(steps_.size() * sizeof(long long)));
    for (const Step& step : steps_) {
      if (step.code <= Code::variable) {
        *top++ = step.value(variables);
        continue;
      }
      const long long b = *--top;
      long long& a = top[-1];
      if (step.code == Code::add && __builtin_add_overflow(a, b, &a)) return invalid;
      if (step.code == Code::multiply && __builtin_mul_overflow(a, b, &a)) return invalid;
      if (step.code == Code::divide && b <= 0) return invalid;
      if (step.code == Code::divide) a = a / b - (a % b < 0);
      if (step.code >= Code::min) a = step.code == Code::min ? std::min(a, b) : std::max(a, b);
    }
    return top[-1];
  }

  std::vector<Step> steps_;
};

}  // namespace lg::caller
