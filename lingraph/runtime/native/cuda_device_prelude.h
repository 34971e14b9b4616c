// Put in front of every program's kernels.
#define LINGRAPH_DEVICE

#include "cuda_checks.h"
// After DaCe's headers.
#include "cuda/kernels.h"

extern "C" __attribute__((visibility("hidden"))) void lingraph_attach_kernels() {
  lg::cuda::Record* const record = lg::cuda::record();
  lg::cuda::check(cudaMemcpyToSymbol(lg::cuda::failures, &record, sizeof record), "loading the kernels");
  // That copy is on the default stream, which the call's need not wait for.
  lg::cuda::check(cudaStreamSynchronize(nullptr), "loading the kernels");
}
