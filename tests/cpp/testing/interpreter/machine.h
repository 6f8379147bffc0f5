// What the workgroups of one run have in common.
#pragma once

#include <deque>

#include "testing/interpreter/interpreter.h"
#include "testing/interpreter/memory.h"

namespace canter::interpreter {

constexpr int kOffsetBits = 40;  // An address is the number of a region, and then an offset into it.

struct Machine {
  const Device& device;
  Races& races;
  std::deque<Region> regions;
  uint32_t clock = 1;
  uint32_t wave_start = 1;  // When the last barrier between dispatches was.
  uint32_t groups = 0;
};

void dispatch(Machine& machine, const Module& module, const PushConstants& constants, int64_t workgroups);

}  // namespace canter::interpreter
