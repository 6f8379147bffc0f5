// A loop whose steps are so small that launching them would be most of its time, as one shader.
#pragma once

#include <optional>

#include "compiler/loops/shader.h"
#include "compiler/plan/plan.h"

namespace canter::gpu {

struct SmallLoop {
  // One workgroup. Its first parameter is how many trips to make, at most `most_trips`. If the loop is not counted, it
  // stops early once the condition fails, and leaves the condition in its storage.
  Shader shader;
  std::vector<plan::Slot> slots;  // Its arguments.
  int64_t most_trips = 0;         // In one launch, for the watchdog and for drivers that end long loops.
  double trip_operations = 0;     // Of one trip, as the watchdog counts.
};

// A trip of a counted loop is `trip`, and one of any other is the loop's two bodies.
std::optional<SmallLoop> schedule_small_loop(const plan::Plan& plan, const plan::Step& loop,
                                             const std::vector<plan::Step>& trip, const Target& target);

}  // namespace canter::gpu
