// Wraps a program's entry so that it runs as a call on the GPU.
#pragma once

#include "cuda/device.h"
#include "entry.h"

// Weak, because only a program with kernels of its own defines it.
extern "C" __attribute__((weak, visibility("hidden"))) void lingraph_attach_kernels();

namespace lg::cuda {

template <const lg::Entry& Plain> const lg::Entry* on_gpu() {
  static constexpr lg::Entry entry{
      [](void* const* slots) {
        const auto start = [](void* const* slots) {
          if (lingraph_attach_kernels) lingraph_attach_kernels();
          return Plain.start(slots);
        };
        return start_program(start, slots);
      },
      Plain.sizes,
      Plain.failure,
      [](void* state, void* const* slots) { run_call(*Plain.failure(state), Plain.run, state, slots); },
      [](void* state) {
        try {
          Plain.finish(state);
        } catch (const Abandon&) {  // the driver may be gone as Python exits
        }
      },
  };
  return &entry;
}

}  // namespace lg::cuda
