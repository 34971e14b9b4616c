// One stream of an array of them, which generated code can treat as a number.
#pragma once

#include <dace/dace.h>

namespace lg {

template <class T> class StreamSlot {
 public:
  void operator=(T value) { stream_.push(value); }
  operator T() const { return stream_.pop(); }

 private:
  mutable dace::Stream<T> stream_;
};

}  // namespace lg
