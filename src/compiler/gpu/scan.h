// Running totals along lines that are contiguous in memory.
#pragma once

#include <optional>

#include "compiler/gpu/schedule.h"

namespace canter::gpu {

// For each point of `lines` and each `step`: stores `init` combined with the elements up to that step.
struct LineScan {
  std::shared_ptr<kernel::Pool> pool;
  Kind op = Kind::Add;
  Exprs lines;
  Expr step;
  Expr init;
  kernel::Store element;  // Its value is the step's element, and its place is where the total goes.
};

// The kernel as such a scan, if it is one that schedule_scan() suits.
std::optional<LineScan> find_line_scan(const kernel::Kernel& kernel);

void schedule_scan(const LineScan& scan, const Target& target, Job& job);

}  // namespace canter::gpu
