// Independent kernels as one parallel loop, so that they wait for one another only once and narrow ones run side by
// side.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "abi/program.h"

namespace canter::runtime {

// The loop's tasks are called units. Each thread starts with a run of them, and each kernel's tasks are spread evenly
// over a run: all the units if it has work for every thread, and otherwise those of a few threads of its own.
struct WaveLayout {
  struct Part {
    size_t member = 0;
    int64_t tasks = 0;
    int64_t first_unit = 0;
    int64_t units = 0;

    // How many of its tasks the units before `unit` run.
    int64_t tasks_before(int64_t unit) const {
      const int64_t own = std::clamp<int64_t>(unit - first_unit, 0, units);
      return tasks / units * own + (tasks % units * own + units - 1) / units;
    }
  };

  int64_t units = 0;
  std::vector<Part> parts;
  std::vector<size_t> alone;  // The members that are in no part.
};

// A member that is not a kernel is null.
WaveLayout lay_out_wave(std::span<const KernelStep* const> members, int threads);

}  // namespace canter::runtime
