#undef _FORTIFY_SOURCE  // whose longjmp refuses to go to another stack
#include "threads.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "races.h"
#include "sectors.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace gpu_double {

Running running;
char* const stacks = static_cast<char*>(mmap(nullptr, most_threads* stack_bytes, PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));

namespace {

enum class Wait { shuffle, warp, block };

// A fiber runs one thread after another. It stays with one that waits, and a new fiber takes the rest.
// A ucontext only starts it: to switch with one would take a system call.
struct Fiber {
  jmp_buf context;
  unsigned thread;
  Wait wait;
  bool is_started;
} fibers[most_threads], *current;

jmp_buf scheduler;
const std::function<void()>* body;
std::vector<unsigned> unstarted;
std::vector<Fiber*> waiting;
std::uint64_t shuffled[most_threads][2];
// How many each thread of the block has come to.
unsigned shuffles[most_threads];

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
  for (;;) {
    while (!unstarted.empty()) {
      become(unstarted.back());
      unstarted.pop_back();
      (*body)();
    }
    if (!_setjmp(current->context)) _longjmp(scheduler, 1);  // until another block needs the fiber
  }
}

void start(Fiber* fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stacks + (fiber - fibers) * stack_bytes, .ss_size = stack_bytes};
  context.uc_link = nullptr;
  makecontext(&context, run_unstarted, 0);
  current = fiber, fiber->is_started = true;
  if (!_setjmp(scheduler)) setcontext(&context);
}

void resume(Fiber* fiber) {
  current = fiber;
  if (!_setjmp(scheduler)) _longjmp(current->context, 1);
}

void wait(Wait reason) {
  Fiber* const own = current;
  own->thread = running.thread, own->wait = reason;
  waiting.push_back(own);
  if (!_setjmp(own->context)) _longjmp(scheduler, 1);
  become(current->thread);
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
  std::fill_n(shuffles, blockDim.x * blockDim.y * blockDim.z, 0);
  scrambled(blockDim.x * blockDim.y * blockDim.z, [](unsigned thread) { unstarted.push_back(thread); });
  for (Fiber* fiber = fibers; !unstarted.empty(); ++fiber) (fiber->is_started ? resume : start)(fiber);
  while (!waiting.empty()) release_waiting();
}

}  // namespace

void run_grid(dim3 grid, dim3 block, const std::function<void()>& kernel, bool counts_sectors) {
  gridDim = grid, blockDim = block, body = &kernel;
  const std::size_t blocks = std::size_t(grid.x) * grid.y * grid.z, sampled = std::min<std::size_t>(blocks, 128);
  std::size_t done = 0;
  scrambled(blocks, [&](std::size_t number) {
    const Watch watch = !counts_sectors ? Watch::races : done++ < sampled ? Watch::sectors : Watch::nothing;
    running = {.watch = watch, .block = number}, blockIdx = unravel(number, grid);
    run_block();
    end_requests(double(blocks) / sampled);
  });
  forget_accesses();
}

void sync_block() { wait(Wait::block); }
void sync_warp() { wait(Wait::warp); }

std::uint64_t shuffle(std::uint64_t bits, unsigned lane) {
  // In turns, or the next shuffle would overwrite what a lane has yet to read.
  const unsigned turn = ++shuffles[running.thread], source = running.thread / warp_size * warp_size + lane;
  shuffled[running.thread][turn % 2] = bits;
  wait(Wait::shuffle);
  if (shuffles[source] < turn) fault("a shuffle reads from a thread that takes no part in it");
  return shuffled[source][turn % 2];
}

}  // namespace gpu_double
