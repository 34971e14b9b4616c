#include "sectors.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "threads.h"

namespace gpu_double {
namespace {

constexpr std::uintptr_t sector_bytes = 32;

// How often each thread has come to each instruction.
std::map<std::pair<unsigned, const void*>, unsigned> visits;
// The bytes that threads ask of each sector, by warp, instruction, visit and sector. Each thread counts by itself.
std::map<std::tuple<unsigned, const void*, unsigned, std::uintptr_t>, std::uintptr_t> sectors;
Traffic total;

}  // namespace

void note_request(const void* instruction, const void* address, std::size_t bytes) {
  const unsigned visit = visits[{running.thread, instruction}]++;
  for (auto at = std::uintptr_t(address), end = at + bytes; at < end; ++at)
    ++sectors[{running.thread / warp_size, instruction, visit, at / sector_bytes}];
}

void end_requests(double blocks) {
  for (const auto& [_, used] : sectors)
    total.used += blocks * std::min(used, sector_bytes), total.fetched += blocks * sector_bytes;
  visits.clear(), sectors.clear();
}

Traffic take_traffic() { return std::exchange(total, {}); }

}  // namespace gpu_double
