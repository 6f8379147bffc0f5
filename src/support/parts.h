// Cutting a length into equal parts.
#pragma once

#include <cstdint>

namespace canter {

// A length for the parts of `extent`: at most `most`, and a divisor if there is one that is not much less.
inline int64_t part_length(int64_t extent, int64_t most) {
  for (int64_t length = most; length > most / 4; --length) {
    if (extent % length == 0) return length;
  }
  return most;
}

}  // namespace canter
