// A schedule's choices, as data. The dump prints them, and Target::overrides can replace them.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "compiler/target/target.h"

namespace canter::loops {

struct Config {
  struct Range {
    int64_t least, most;
  };

  // Records a choice and returns it: `proposed`, unless the target overrides "schedule.name". An override outside of
  // `allowed` is moved to its nearest end.
  int64_t choose(const Target& target, const std::string& name, int64_t proposed, Range allowed);

  std::string schedule;
  std::vector<std::pair<std::string, int64_t>> choices;
};

// "gemm block_k=256 block_m=96".
std::string to_string(const Config& config);

}  // namespace canter::loops
