// The library that all GPU programs share. Nothing in it is destroyed, because CUDA may unload first.
#include "device.h"

#include <exception>
#include <map>
#include <mutex>
#include <utility>

#include "libraries.h"
#include "pool.h"

namespace lg::cuda {
namespace {

// A library's handle, and the stream that it is set to.
template <class H> struct Handle {
  H handle = nullptr;
  cudaStream_t stream = nullptr;
};

struct Card {
  // Its calls share the record. One may still make another, from a callback.
  std::recursive_mutex one_call_at_a_time;
  Handle<cublasHandle_t> blas;
  Handle<cusolverDnHandle_t> solver;
  Record* record = nullptr;
  // The record as a call starts, where failures become NaN and where they raise.
  Record blank[2];
  // Which of those the record holds, or -1 if it has to be cleared.
  int policy = -1;
};

struct Place {
  int device = 0;
  cudaStream_t stream = nullptr;
};

const Allocator* allocator = nullptr;

struct Call {
  Failure& failure;
  Place place;
  Pool pool{*allocator};
};

std::mutex tables;
auto& cards = *new std::map<int, Card>;
auto& persistent = *new std::map<void*, Allocation>;

// Where the thread's next call runs, and the call that it is in.
thread_local Place chosen;
thread_local Call* call = nullptr;
// What a failure's text points into.
thread_local Record fetched;

Card& card() {
  const std::lock_guard guard(tables);
  Card& own = cards[device()];
  if (own.record) return own;
  void *alarm, *record;
  check(cudaHostAlloc(&alarm, sizeof(int), cudaHostAllocMapped), "allocating the status word");
  check(cudaMalloc(&record, sizeof(Record)), "allocating the status");
  for (int raises : {0, 1}) own.blank[raises] = {.raises = raises, .alarm = static_cast<int*>(alarm)};
  own.record = static_cast<Record*>(record);
  return own;
}

void prepare_record(Card& own, const Failure& failure) {
  const int raises = failure.policy == Failure::Policy::raise;
  if (own.policy == raises) return;
  *own.blank[raises].alarm = 0;
  check(cudaMemcpyAsync(own.record, own.blank + raises, sizeof(Record), cudaMemcpyHostToDevice, stream()),
        "clearing the status");
  own.policy = raises;
}

void take_over(const Record& found, Failure* failure) {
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
  Card& own = card();
  check(cudaStreamSynchronize(stream()), "waiting for the GPU");
  if (!*own.blank->alarm) return false;
  own.policy = -1;
  check(cudaMemcpyAsync(&fetched, own.record, sizeof fetched, cudaMemcpyDeviceToHost, stream()), "reading the status");
  check(cudaStreamSynchronize(stream()), "reading the status");
  take_over(fetched, &call->failure);
  return true;
}

// A new handle has the default stream, scalars on the host, and no TF32.
template <class H> H on_stream(Handle<H>& own, auto create, auto set_stream, const char* name) {
  if (H made; !own.handle) check(create(&made), name), own.handle = made;
  if (own.stream != stream()) check(set_stream(own.handle, stream()), "setting the stream"), own.stream = stream();
  return own.handle;
}

// Makes a call the thread's own, or none, for as long as it lives.
class Within {
 public:
  explicit Within(Call* inner) : outer(std::exchange(call, inner)) {}
  ~Within() { call = outer; }

  Call* const outer;
};

}  // namespace

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next library to ask would take it for its own
  throw Abandon{status == cudaErrorMemoryAllocation ? Cause::memory : Cause::device,
                std::string("the GPU failed in ") + call + ": " + cudaGetErrorString(status)};
}

int device() { return (call ? call->place : chosen).device; }
cudaStream_t stream() { return (call ? call->place : chosen).stream; }

cublasHandle_t blas() { return on_stream(card().blas, cublasCreate, cublasSetStream, "cublasCreate"); }
cusolverDnHandle_t solver() {
  return on_stream(card().solver, cusolverDnCreate, cusolverDnSetStream, "cusolverDnCreate");
}
Record* record() { return card().record; }

void* borrow(std::ptrdiff_t bytes) {
  bytes = bytes < 1 ? 1 : bytes;  // the size of an empty slice may be negative
  const Allocation held = call ? Allocation{call->pool.take(bytes)} : allocator->take(bytes);
  if (!held.memory) check(cudaErrorMemoryAllocation, ("allocating " + std::to_string(bytes) + " bytes").c_str());
  if (const std::lock_guard guard(tables); !call) persistent[held.memory] = held;
  return held.memory;
}

void give_back(void* memory) noexcept {
  if (!memory || (call && call->pool.put_back(memory))) return;
  std::unique_lock guard(tables);
  const auto found = persistent.extract(memory);
  guard.unlock();  // the allocator may wait for Python
  if (found) allocator->drop(found.mapped());
}

void wait() {
  if (call ? collect() : (check(cudaStreamSynchronize(stream()), "waiting for the GPU"), false)) throw Stop{};
}

void* start_program(void* (*start)(void* const*), void* const* slots) {
  const Within none(nullptr);
  check(cudaSetDevice(device()), "cudaSetDevice");
  return start(slots);
}

void run_call(Failure& failure, void (*program)(void*, void* const*), void* state, void* const* slots) {
  Call own{failure, chosen};
  const Within within(&own);
  check(cudaSetDevice(device()), "cudaSetDevice");
  Card& used = card();
  const std::lock_guard guard(used.one_call_at_a_time);
  prepare_record(used, failure);
  std::exception_ptr thrown;
  try {
    program(state, slots);
  } catch (...) {
    thrown = std::current_exception();
  }
  collect();
  if (within.outer && within.outer->place.device == device()) prepare_record(used, within.outer->failure), wait();
  if (thrown) std::rethrow_exception(thrown);
}

extern "C" void lingraph_use_allocator(const Allocator* given) { allocator = given; }
extern "C" void lingraph_choose_place(int device, cudaStream_t stream) { chosen = {device, stream}; }

}  // namespace lg::cuda
