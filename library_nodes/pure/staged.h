// A formula's loop, where one operand is transposed and has a stride that is a power of two. The columns of its tile
// would evict each other from the cache, so the tile is first transposed into a buffer.
#pragma once

#include "copy.h"
#include "loops.h"

namespace lg {

// Calls body(o, i, j, source(o)[i + j * stride]) for every element.
template <class T, class Source, class F>
void each_element_staged(const ErrorContext& context, Index outer, Index rows, Index cols, double cost,
                         const Source& source, Index stride, const F& body) {
  constexpr Index side = copying::tile, strip = 8, pitch = side + strip;
  const Index across = pieces_of(cols, side), tiles = pieces_of(rows, side) * across;
  share(context, outer * tiles, cost * outer * rows * cols, [=](Index first, Index last) {
    const F local = body;  // a copy that stores through its pointers can't change
    alignas(64) T buffer[side * pitch];
    for (Index task = first; task < last; ++task) {
      const Index o = task / tiles, top = task % tiles / across * side, left = task % across * side;
      const Index height = std::min(side, rows - top), width = std::min(side, cols - left);
      const Matrix<const T> from{source(o) + top + left * stride, height, width, 1, stride};
      const Matrix<T> to{buffer, height, width, pitch, 1};
      for (Index j = 0; j < width; j += strip) {  // few enough columns at a time to stay in the cache
        const Index count = std::min(strip, width - j);
        copying::block(from.block(0, j, height, count), to.block(0, j, height, count));
      }
      for (Index i = 0; i < height; ++i)
        along_row<true>(0, width,
                        [&](Index j) LG_INLINE_LAMBDA { local(o, top + i, left + j, buffer[i * pitch + j]); });
    }
  });
}

}  // namespace lg
