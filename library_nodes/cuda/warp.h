// What the threads of a warp do together. All 32 must take part.
#pragma once

#include <algorithm>

#include "../common/number.h"

// Unlike LG_UNROLL, which unrolls a kernel's loop completely.
#ifdef __CUDA_ARCH__
#define LG_UNROLL_BY(count) LG_PRAGMA(unroll count)
#else
#define LG_UNROLL_BY(count)
#endif
#define LG_DEVICE_INLINE __device__ LG_HOST_INLINE

namespace lg::cuda {

constexpr int warp_size = 32;
constexpr unsigned whole_warp = ~0u;

template <class T, class F> LG_DEVICE_INLINE T by_words(T value, F shuffle) {
  using Word = std::conditional_t<sizeof(T) % 8 == 0, unsigned long long, unsigned>;
  Word words[(sizeof(T) + sizeof(Word) - 1) / sizeof(Word)]{};
  memcpy(words, &value, sizeof value);
  for (Word& word : words) word = shuffle(word);
  memcpy(&value, words, sizeof value);
  return value;
}

// The value in one lane of this thread's group of `Lanes`.
template <int Lanes, class T> LG_DEVICE_INLINE T from_lane(T value, int lane) {
  return by_words(value, [=](auto word) LG_INLINE_LAMBDA { return __shfl_sync(whole_warp, word, lane, Lanes); });
}

// The value in the lane whose number differs from this one's by `bit`.
template <class T> LG_DEVICE_INLINE T from_partner(T value, int bit) {
  return by_words(value, [=](auto word) LG_INLINE_LAMBDA { return __shfl_xor_sync(whole_warp, word, bit); });
}

// Moves the entries of a batch between global memory and the threads of a warp, which have one each. They pass through
// shared memory, so that neighbouring threads touch neighbouring addresses. A block is one warp.
template <int Longest> class Exchange {
 public:
  // Threads past the end of the batch get the last entry again, and write nothing.
  LG_DEVICE_INLINE Exchange(Index thread, Index count)
      : lane_(thread % warp_size), first_(thread - lane_), last_(count - 1) {}

  LG_DEVICE_INLINE Index entry() const { return entry_of(lane_); }

  // own[k] = *address(entry, k) for each k < Count.
  template <int Count, int Start = 0, class Own, class F> LG_DEVICE_INLINE void read(Own* own, F address) const {
    constexpr int Piece = std::min(Count - Start, piece), pitch = Piece | 1;
    auto* const staged = buffer<std::remove_cvref_t<decltype(*address(0, 0))>>();
    LG_UNROLL_BY(8)
    for (int round = 0; round < Piece; ++round) {
      const unsigned at = round * warp_size + lane_;
      staged[at / Piece * pitch + at % Piece] = *address(entry_of(at / Piece), Start + at % Piece);
    }
    __syncwarp();
    LG_UNROLL(1)
    for (int k = 0; k < Piece; ++k) own[Start + k] = staged[lane_ * pitch + k];
    __syncwarp();
    if constexpr (Start + Piece < Count) read<Count, Start + Piece>(own, address);
  }

  // *address(entry, k) = own[k] for each k < Count.
  template <int Count, int Start = 0, class Own, class F> LG_DEVICE_INLINE void write(const Own* own, F address) const {
    constexpr int Piece = std::min(Count - Start, piece), pitch = Piece | 1;
    auto* const staged = buffer<std::remove_cvref_t<decltype(*address(0, 0))>>();
    LG_UNROLL(1)
    for (int k = 0; k < Piece; ++k) staged[lane_ * pitch + k] = own[Start + k];
    __syncwarp();
    LG_UNROLL_BY(8)
    for (int round = 0; round < Piece; ++round) {
      const unsigned at = round * warp_size + lane_;
      if (first_ + at / Piece <= last_)
        *address(first_ + at / Piece, Start + at % Piece) = staged[at / Piece * pitch + at % Piece];
    }
    __syncwarp();
    if constexpr (Start + Piece < Count) write<Count, Start + Piece>(own, address);
  }

 private:
  // How many numbers of each entry pass at once. An odd pitch keeps the threads in different banks.
  static constexpr int piece = std::min(Longest, 64);

  static LG_DEVICE_INLINE void* memory() {
    __shared__ double words[warp_size * (piece | 1)];
    return words;
  }
  template <class S> static LG_DEVICE_INLINE S* buffer() {
    static_assert(sizeof(S) <= sizeof(double));
    return static_cast<S*>(memory());
  }
  LG_DEVICE_INLINE Index entry_of(int lane) const { return first_ + lane < last_ ? first_ + lane : last_; }

  int lane_;
  Index first_, last_;
};

}  // namespace lg::cuda
