// The library that all GPU programs share. Nothing in it is destroyed, because CUDA may unload first.
#include "device.h"

#include <exception>
#include <utility>

#include "libraries.h"
#include "pool.h"

namespace lg::cuda {
namespace {

Pool& pool = *new Pool;
std::mutex one_call_at_a_time;
Index calls = 0;

// The failure record of the call that this thread is in.
thread_local Failure* failure = nullptr;
thread_local Index call = 0;
// What the failure's text points into.
thread_local Record fetched;

// What the record's `raises` holds, or -1 if the record has to be cleared.
int recorded_policy = -1;

void prepare_record(bool raises) {
  if (recorded_policy == raises) return;
  const Record blank{.raises = raises};
  check(cudaMemcpy(record(), &blank, sizeof blank, cudaMemcpyHostToDevice), "clearing the status");
  recorded_policy = raises;
}

void take_over(const Record& found) {
  const Report& report = found.first;
  failure->cause = report.cause;
  failure->status = report.status;
  failure->origin = report.text_is_hosts ? report.origin : found.origin;
  failure->scope_names = report.text_is_hosts ? report.scope_names : found.scope_names;
  failure->detail = report.status == bad_pivots ? LG_BAD_PIVOTS
                    : report.status < 0         ? "cuSOLVER refused an argument"
                    : report.text_is_hosts      ? report.detail
                                                : found.detail;
  failure->scope.assign(report.scope.at, report.scope.at + report.scope.count);
  failure->index.resize(report.batch.count);
  Index entry = report.entry;
  for (int axis = report.batch.count; axis--; entry /= report.batch.at[axis])
    failure->index[axis] = entry % report.batch.at[axis];
}

// Waits, and gives whether a kernel has failed. That was before anything that the host has met since.
bool collect() {
  check(cudaMemcpy(&fetched, record(), sizeof fetched, cudaMemcpyDeviceToHost), "waiting for the GPU");
  if (fetched.first.cause == Cause::none) return false;
  recorded_policy = -1;
  take_over(fetched);
  return true;
}

}  // namespace

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next library to ask would take it for its own
  throw Abandon{status == cudaErrorMemoryAllocation ? Cause::memory : Cause::device,
                std::string("the GPU failed in ") + call + ": " + cudaGetErrorString(status)};
}

// A new handle has the default stream, scalars on the host, and no TF32.
cublasHandle_t blas() {
  static cublasHandle_t handle = nullptr;
  if (cublasHandle_t made; !handle) check(cublasCreate(&made), "cublasCreate"), handle = made;
  return handle;
}

cusolverDnHandle_t solver() {
  static cusolverDnHandle_t handle = nullptr;
  if (cusolverDnHandle_t made; !handle) check(cusolverDnCreate(&made), "cusolverDnCreate"), handle = made;
  return handle;
}

Record* record() {
  static auto* const memory = static_cast<Record*>(pool.take(sizeof(Record), 0));
  return memory;
}

// The size of an empty slice may be negative.
void* borrow(std::ptrdiff_t bytes) { return pool.take(bytes < 1 ? 1 : bytes, call); }

void give_back(void* memory) noexcept {
  if (memory) pool.put_back(memory);
}

void wait() {
  if (collect()) throw Stop{};
}

void run_call(Failure& own, void (*program)(void*, void* const*), void* state, void* const* slots) {
  const std::lock_guard guard(one_call_at_a_time);
  check(cudaSetDevice(0), "cudaSetDevice");
  prepare_record(own.policy == Failure::Policy::raise);
  failure = &own, call = ++calls;
  std::exception_ptr thrown;
  try {
    program(state, slots);
  } catch (...) {
    thrown = std::current_exception();
  }
  const Index ended = std::exchange(call, 0);
  collect();
  pool.end(ended);
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace lg::cuda
