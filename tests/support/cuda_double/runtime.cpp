// CUDA's run-time API. Device memory starts as NaN, ends at a guard page, and can be touched only by queued work.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "sectors.h"
#include "threads.h"

namespace gpu_double {
namespace {

constexpr std::size_t page = 4096, arena_bytes = std::size_t(1) << 40;
constexpr int devices = 2;
constexpr int unbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Allocation {
  char* pages;
  std::size_t page_bytes, bytes;
  int device;

  void allow(bool access) const { mprotect(pages, page_bytes, access ? PROT_READ | PROT_WRITE : PROT_NONE); }
};

// Never destroyed, because programs end after static objects do.
struct State {
  std::recursive_mutex mutex;
  char* const arena = static_cast<char*>(mmap(nullptr, arena_bytes, PROT_NONE, unbacked, -1, 0));
  char* next = arena + page;
  std::map<const char*, Allocation> live;
  std::size_t live_bytes = 0;
  std::map<cudaStream_t, std::deque<std::function<void()>>> queues;
  std::map<std::string, long> counts, settings;
  std::string fault, last_fault;
  std::size_t streams = 16;
  std::set<cudaStream_t> destroyed;
  // Each device has its own copy of a __device__ variable, which is put in place before its work runs.
  std::map<const void*, std::string> symbols[devices];
  int working_device = -1;
}& state = *new State;

thread_local cudaError_t last_error = cudaSuccess;
thread_local int current_device = 0;

cudaError_t failing(cudaError_t error) { return last_error = error; }

const Allocation* allocation_of(const void* address, std::size_t bytes) {
  auto found = state.live.upper_bound(static_cast<const char*>(address));
  if (found == state.live.begin()) return nullptr;
  --found;
  return static_cast<const char*>(address) + bytes <= found->first + found->second.bytes ? &found->second : nullptr;
}

// Each device has its own default stream.
cudaStream_t queue_of(cudaStream_t stream) {
  return !stream || stream == cudaStreamLegacy ? reinterpret_cast<cudaStream_t>(8l + current_device) : stream;
}

// Only the memory of the device that does the work can be touched.
void work_on(int device) {
  for (const auto& [_, allocation] : state.live) allocation.allow(allocation.device == device);
  for (const auto& [symbol, bytes] : state.symbols[std::max(device, 0)]) bytes.copy((char*)symbol, bytes.size());
  state.working_device = device;
}

cudaError_t drain(cudaStream_t stream) {
  if (auto& queue = state.queues[queue_of(stream)]; !queue.empty()) {
    for (; !queue.empty(); queue.pop_front())
      if (state.fault.empty()) queue.front()();
    work_on(-1);
  }
  if (state.fault.empty()) return cudaSuccess;
  state.last_fault = std::exchange(state.fault, "");
  return failing(cudaErrorIllegalAddress);
}

bool is_valid_copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  const auto fits = [&](const void* side, bool on_device) {
    return on_device ? holds(side, bytes) : !is_device_address(side);
  };
  return bytes == 0 || (fits(to, kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice) &&
                        fits(from, kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice));
}

}  // namespace

extern "C" int PyGILState_Check();
extern "C" void* PyEval_SaveThread();
extern "C" void PyEval_RestoreThread(void*);

// Its holder may need the GIL to look up a LAPACK routine, so nobody waits for it with the GIL.
static std::unique_lock<std::recursive_mutex> locked() {
  std::unique_lock lock(gpu_double::state.mutex, std::try_to_lock);
  if (lock) return lock;
  void* python = PyGILState_Check() ? PyEval_SaveThread() : nullptr;
  lock.lock();
  if (python) PyEval_RestoreThread(python);
  return lock;
}
#define LOCKED const auto guard = locked()

void enqueue(cudaStream_t stream, std::function<void()> work) {
  LOCKED;
  state.queues[queue_of(stream)].push_back([work = std::move(work), device = current_device] {
    if (device != state.working_device) work_on(device);
    work();
  });
}

bool called(const std::string& name) {
  LOCKED;
  ++state.counts[name];
  return !std::exchange(state.settings["fail " + name], 0);
}

long setting(const std::string& name) {
  LOCKED;
  return state.settings[name];
}

void fault(const std::string& what) {
  LOCKED;
  if (state.fault.empty()) state.fault = what;
}

bool is_device_address(const void* address) { return address >= state.arena && address < state.arena + arena_bytes; }

bool holds(const void* address, std::size_t bytes) {
  LOCKED;
  return allocation_of(address, bytes);
}

cudaError_t launch(dim3 grid, dim3 block, std::size_t argument_bytes, cudaStream_t stream,
                   std::function<void()> thread) {
  const std::size_t blocks = std::size_t(grid.x) * grid.y * grid.z, threads = std::size_t(block.x) * block.y * block.z;
  if (!called("launch")) return failing(cudaErrorLaunchOutOfResources);
  if (!blocks || !threads || threads > 1024 || block.z > 64 || grid.x > 0x7FFFFFFF || grid.y > 65535 ||
      grid.z > 65535 || argument_bytes > 4096)
    return failing(cudaErrorInvalidConfiguration);
  enqueue(stream, [=] {
    run_grid(grid, block, thread, setting("count sectors"));
    const Traffic traffic = take_traffic();
    state.counts["bytes used"] += traffic.used, state.counts["bytes fetched"] += traffic.fetched;
  });
  return cudaSuccess;
}

}  // namespace gpu_double

using namespace gpu_double;

extern "C" {

long double_count(const char* name) {
  LOCKED;
  return std::strcmp(name, "bytes") ? state.counts[name] : state.live_bytes;
}

void double_set(const char* name, long value) {
  LOCKED;
  state.settings[name] = value;
}

// CuPy's kernel for `to[...] = from`, which takes the address of each element.
cudaError_t double_assign(char* const* to, const char* const* from, std::size_t count, std::size_t bytes,
                          cudaStream_t stream) {
  enqueue(stream, [=, to = std::vector(to, to + count), from = std::vector(from, from + count)] {
    for (std::size_t i = 0; i < count; ++i) std::memcpy(to[i], from[i], bytes);
  });
  return cudaSuccess;
}

// How much work nobody has waited for.
long double_pending() {
  LOCKED;
  long count = 0;
  for (const auto& [_, queue] : state.queues) count += queue.size();
  return count;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorIllegalAddress     ? state.last_fault.c_str()
         : error == cudaErrorMemoryAllocation ? "out of memory"
                                              : "the double refused it";
}

cudaError_t cudaGetDeviceCount(int* count) { return *count = devices, cudaSuccess; }
int double_device_of(const void* address) {
  LOCKED;
  const Allocation* found = allocation_of(address, 0);
  return found ? found->device : 0;
}
int double_device() { return current_device; }
cudaError_t cudaSetDevice(int device) {
  return device >= 0 && device < devices ? (current_device = device, cudaSuccess) : failing(cudaErrorInvalidDevice);
}

cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned) {
  return *memory = std::memset(new char[bytes], 0xFF, bytes), cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  LOCKED;
  const std::size_t limit = setting("memory") ? setting("memory") : std::size_t(8) << 30;
  if (!called("cudaMalloc") || bytes > limit || state.live_bytes + bytes > limit)
    return failing(cudaErrorMemoryAllocation);
  if (bytes == 0) return *memory = nullptr, cudaSuccess;
  const std::size_t padded = (bytes + 15) / 16 * 16;
  const Allocation made{state.next, (padded + page - 1) / page * page, bytes, current_device};
  state.next += made.page_bytes + page, state.live_bytes += bytes;
  made.allow(true), std::memset(made.pages, 0xFF, made.page_bytes), made.allow(false);
  *memory = made.pages + made.page_bytes - padded;
  return state.live[static_cast<char*>(*memory)] = made, cudaSuccess;
}

// Queued work may still use the memory. It doesn't count as waiting for that, because nothing promises that it does.
cudaError_t cudaFree(void* memory) {
  LOCKED;
  const auto found = state.live.find(static_cast<char*>(memory));
  if (found == state.live.end()) return memory ? failing(cudaErrorInvalidValue) : cudaSuccess;
  state.live_bytes -= found->second.bytes;
  const auto release = [=] {
    mmap(found->second.pages, found->second.page_bytes, PROT_NONE, unbacked | MAP_FIXED, -1, 0);
    state.live.erase(found);
  };
  const auto busy = std::ranges::find_if(state.queues, [](const auto& queue) { return !queue.second.empty(); });
  busy == state.queues.end() ? release() : busy->second.push_back(release);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  LOCKED;
  if (state.destroyed.contains(stream)) return failing(cudaErrorInvalidResourceHandle);
  return called("wait") ? drain(stream) : failing(cudaErrorLaunchFailure);
}

cudaError_t cudaDeviceSynchronize() {
  LOCKED;
  for (auto& [stream, _] : state.queues)
    if (const cudaError_t error = drain(stream)) return error;
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  LOCKED;
  if (kind == cudaMemcpyDeviceToDevice) return cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  if (!is_valid_copy(to, from, bytes, kind)) return failing(cudaErrorInvalidValue);
  if (const cudaError_t error = cudaStreamSynchronize(nullptr); error || !bytes) return error;
  const Allocation* on_device = allocation_of(kind == cudaMemcpyHostToDevice ? to : from, bytes);
  on_device->allow(true), std::memcpy(to, from, bytes), on_device->allow(false);
  return cudaSuccess;
}

// It may return before it has read or written the host's side.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (!called("copy") || !is_valid_copy(to, from, bytes, kind)) return failing(cudaErrorInvalidValue);
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); }), cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                              std::size_t width, std::size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  if (width > to_pitch || width > from_pitch) return failing(cudaErrorInvalidPitchValue);
  for (std::size_t row = 0; row < height; ++row)
    if (const auto error =
            cudaMemcpyAsync((char*)to + row * to_pitch, (const char*)from + row * from_pitch, width, kind, stream))
      return error;
  return cudaSuccess;
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, std::size_t bytes, std::size_t offset,
                               cudaMemcpyKind) {
  LOCKED;
  return state.symbols[current_device][(char*)symbol + offset].assign((const char*)from, bytes), cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int byte, std::size_t bytes, cudaStream_t stream) {
  if (!called("memset") || (bytes && !holds(memory, bytes))) return failing(cudaErrorInvalidValue);
  return enqueue(stream, [=] { std::memset(memory, byte, bytes); }), cudaSuccess;
}

cudaError_t cudaMemset(void* memory, int byte, std::size_t bytes) {
  return cudaMemsetAsync(memory, byte, bytes, nullptr);
}

// Every stream is non-blocking: it is in no order with the default one.
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  LOCKED;
  return *stream = reinterpret_cast<cudaStream_t>(++state.streams), cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  LOCKED;
  return state.destroyed.insert(stream), cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return *event = nullptr, cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }

}  // extern "C"
