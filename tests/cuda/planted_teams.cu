// The kernels whose threads work together, without a graph around them. Each leaves what test_double.py looks for.
#define LINGRAPH_DEVICE

#include "cuda/blocks.h"
#include "cuda/kernels.h"
#include "planted.h"

using namespace lg;

namespace {

constexpr Index n = 6;

void program(void*, void* const* slots) {
  const auto matrix = [=](int slot) { return Matrix<double>{static_cast<double*>(slots[slot]), n, n, n, 1}; };
  const Matrix<double> a = matrix(0), factor = matrix(1), scratch = matrix(2), inverse = matrix(3), turned = matrix(4);
  const Matrix<double> sums = matrix(5);
  const Stack<const double> given{a};
  cuda::parallel(32, [=](Index thread) {
    using Team = cuda::Team<double, 8>;
    const cuda::ErrorContext context{};
    const Team team{context, {}, thread};
    __shared__ Team::Data<n, n> first[4], second[4];
    __shared__ Team::Reals<n, 1> pivots[4];
    __shared__ Team::Reals<1, 1> status[4];
    const int own = team.number;
    team.load<n>(first[own], given), team.copy(first[own], second[own]);
    team::potrf(team, second[own], status[own], Flag<false>{}, true);
    team.store<n>(second[own], Stack<double>{factor});
    team::getrf(team, first[own], pivots[own], status[own]);
    team::getri(team, first[own], pivots[own], second[own], status[own]);
    team.store<n>(second[own], Stack<double>{inverse});
  });
  // A row of the factor in each thread.
  cuda::parallel(32, [=](Index thread) {
    const cuda::Exchange<n> warp(thread, n);
    double row[n];
    warp.read<n>(row, [=](Index i, unsigned j) { return &factor(i, j); });
    warp.write<n>(row, [=](Index i, unsigned j) { return &turned(j, i); });
  });
  cuda::parallel(n * n * 8, [=](Index thread) {
    const auto term = [=](Index i, Index k, Index j) { return a(i, k) * a(k, j); };
    cuda::reduce<double>(thread, 8, {n, n, n}, 1, reduction::Sum{}, term,
                         [=](Index i, Index, Index j, double total) { sums(i, j) = total; });
  });
  cuda::copy<double>({a}, {scratch});
  cuda::block::each_entry(1, [=](Index) { cuda::block::qr(scratch, scratch.block(0, 0, 1, 1), {}); });
}

}  // namespace

extern "C" const char* run(void* const* slots) { return run_planted(program, slots); }
