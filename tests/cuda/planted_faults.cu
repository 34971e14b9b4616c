// A few of the GPU's primitives without a graph around them, so that they build quickly with a fault planted.
#define LINGRAPH_DEVICE

#include "cuda/primitives.tpp"
#include "planted.h"

using namespace lg;

namespace {

constexpr Index n = 6;

void program(void* failure, void* const* slots) {
  const auto matrix = [&](int slot) { return Matrix<double>{static_cast<double*>(slots[slot]), n, n, n, 1}; };
  const ErrorContext context{static_cast<Failure*>(failure), "test", Cause::singular, "", {}};
  const cuda::Primitives<double> gpu(cuda::Use::cuSolverDn, context, {});
  const Matrix<double> a = matrix(0), lu = matrix(2).t(), rest = matrix(5);
  const cuda::Buffer<int> pivots(n);
  gpu.potrf({a}, {matrix(1)}, {}, false, true);
  gpu.getrf({a}, {lu}, {{pivots.data(), n, 1, 1, 0}}, {});
  gpu.getri({lu}, {{pivots.data(), n, 1, 1, 0}}, {matrix(3)}, {});
  gpu.transpose({matrix(1)}, {matrix(4)}, false);
  gpu.matmul({a.row_range(0, 1)}, {a.col_range(0, 1)}, {rest.block(0, 0, 1, 1)}, false, false, false, false, 1, 0);
  gpu.matmul({a.row_range(1, n)}, {a}, {rest.row_range(1, n)}, false, false, false, false, 1, 0);
}

}  // namespace

extern "C" const char* run(void* const* slots) { return run_planted(program, slots); }
