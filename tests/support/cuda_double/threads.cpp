#include "threads.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "races.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace gpu_double {

Running running;
char* const stacks = static_cast<char*>(mmap(nullptr, most_threads* stack_bytes, PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));

namespace {

enum class Wait { shuffle, warp, block };

// A fiber runs one thread after another. It stays with one that waits, and a new fiber takes the rest.
struct Fiber {
  ucontext_t context;
  unsigned thread;
  Wait wait;
} fibers[most_threads], *current;

ucontext_t scheduler;
const std::function<void()>* body;
std::vector<unsigned> unstarted;
std::vector<Fiber*> waiting;
std::uint64_t shuffled[most_threads];

// Visits 0 to count in an order that no kernel should depend on.
template <class F> void scrambled(std::size_t count, F visit) {
  std::size_t step = count * 5 / 8 + 1;
  while (std::gcd(step, count) != 1) ++step;
  for (std::size_t i = 0, at = count / 2; i < count; ++i, at = (at + step) % count) visit(at);
}

uint3 unravel(std::size_t i, dim3 shape) {
  return {unsigned(i % shape.x), unsigned(i / shape.x % shape.y), unsigned(i / shape.x / shape.y)};
}

void become(unsigned thread) { running.thread = thread, threadIdx = unravel(thread, blockDim); }

void run_unstarted() {
  while (!unstarted.empty()) {
    become(unstarted.back());
    unstarted.pop_back();
    (*body)();
  }
}

void resume(Fiber* fiber) { swapcontext(&scheduler, &(current = fiber)->context); }

void wait(Wait reason) {
  Fiber* const own = current;
  own->thread = running.thread, own->wait = reason;
  waiting.push_back(own);
  swapcontext(&own->context, &scheduler);
  become(own->thread);
}

// Every thread has ended or is waiting. A block's barrier opens last, because the others may yet come to it.
void release_waiting() {
  const Wait reason = std::ranges::min(waiting, {}, &Fiber::wait)->wait;
  const auto others = std::ranges::stable_partition(waiting, [=](Fiber* fiber) { return fiber->wait == reason; });
  const std::vector<Fiber*> released(waiting.begin(), others.begin());
  waiting.erase(waiting.begin(), others.begin());
  if (reason != Wait::shuffle) ++running.clock;
  if (reason == Wait::block) running.block_barrier = running.clock;
  if (reason == Wait::warp)
    for (Fiber* fiber : released) running.warp_barriers[fiber->thread / warp_size] = running.clock;
  for (Fiber* fiber : released) resume(fiber);
}

void run_block() {
  scrambled(blockDim.x * blockDim.y * blockDim.z, [](unsigned thread) { unstarted.push_back(thread); });
  for (Fiber* fiber = fibers; !unstarted.empty(); ++fiber) {
    getcontext(&fiber->context);
    fiber->context.uc_stack = {.ss_sp = stacks + (fiber - fibers) * stack_bytes, .ss_size = stack_bytes};
    fiber->context.uc_link = &scheduler;
    makecontext(&fiber->context, run_unstarted, 0);
    resume(fiber);
  }
  while (!waiting.empty()) release_waiting();
}

}  // namespace

void run_grid(dim3 grid, dim3 block, const std::function<void()>& kernel) {
  gridDim = grid, blockDim = block, body = &kernel;
  scrambled(std::size_t(grid.x) * grid.y * grid.z, [&](std::size_t number) {
    running = {.block = number}, blockIdx = unravel(number, grid);
    run_block();
  });
  forget_accesses();
}

void sync_block() { wait(Wait::block); }
void sync_warp() { wait(Wait::warp); }

std::uint64_t shuffle(std::uint64_t bits, unsigned lane) {
  shuffled[running.thread] = bits;
  wait(Wait::shuffle);
  bits = shuffled[running.thread / warp_size * warp_size + lane];
  wait(Wait::shuffle);  // or the next shuffle would overwrite what a lane has yet to read
  return bits;
}

}  // namespace gpu_double
