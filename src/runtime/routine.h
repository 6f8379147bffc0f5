// Host routines: work that a program hands to ordinary C++, such as sorting.
#pragma once

#include <functional>

#include "runtime/program.h"

namespace canter {

// Runs one Routine step on its operands and then its results. Any number of threads may call it at once.
using Routine = std::function<void(void* const* buffers)>;

// Makes the routine for a step once, when its program is loaded, or throws if it knows none by that name.
using RoutineResolver = std::function<Routine(const Step& step)>;

// The size of a buffer that holds `spec`.
inline size_t buffer_bytes(const TensorSpec& spec) {
  const auto count = static_cast<size_t>(product(spec.shape));
  return is_packed(spec.dtype) ? (count + 1) / 2 : count * byte_width(spec.dtype);
}

}  // namespace canter
