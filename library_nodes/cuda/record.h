// The first failure of a call, kept in GPU memory until the host next waits.
#pragma once

#include "../common/status.h"

namespace lg::cuda {

// A short list that a kernel takes by value. It keeps the end of a longer one.
struct Few {
  static constexpr int capacity = 24;

  Few() = default;
  LG_INLINE Few(Dims list) : count(list.size() < capacity ? list.size() : capacity) {
    for (int i = 0; i < count; ++i) at[i] = list.end()[i - count];
  }

  int count = 0;
  Index at[capacity];
};

struct Report {
  Cause cause = Cause::none;
  // A kernel can't read the host's text, nor the host a kernel's, which goes into the record.
  bool text_is_hosts = false;
  const char *origin, *detail, *scope_names;
  Index status, entry;
  Few scope, batch;
};

struct Record {
  int lock = 0;
  // Whether a singular matrix and the like count, or only become NaN.
  int raises = 0;
  // A word of the host's memory, which a failure sets. So a call that succeeds copies nothing.
  volatile int* alarm = nullptr;
  Report first;
  char origin[1024], detail[256], scope_names[256];
};

}  // namespace lg::cuda
