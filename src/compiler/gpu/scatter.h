// Scatters whose updates may collide. Each way gives the same bits on every run.
#pragma once

#include <optional>

#include "compiler/gpu/schedule.h"

namespace canter::gpu {

// A store that combines what is in its place with `value`, by an associative and commutative op.
struct Accumulation {
  Kind op;
  Expr old;
  Expr value;
};

std::optional<Accumulation> find_accumulation(const kernel::Store& store);

// Chooses one of the ways below.
void schedule_scatter(const kernel::Kernel& kernel, const Target& target, Job& job);

// For 32-bit integers, whose order does not matter. `update` has the accumulation's value.
void add_atomic_scatter(const kernel::Kernel& kernel, Kind op, const kernel::Store& update, const Target& target,
                        Job& job);

// The updates are sorted by where they go.
void add_sorted_scatter(const kernel::Kernel& kernel, const Target& target, Job& job);

}  // namespace canter::gpu
