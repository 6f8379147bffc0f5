// The memory that a schedule's launches hand on to one another. It lies past the plan's arena, and lasts for one wave.
#pragma once

#include <set>

#include "abi/program.h"

namespace canter::gpu {

// A stack, in segments that the runtime may allocate apart.
class Scratch {
 public:
  Scratch(int64_t start, int64_t segment_bytes) : start_(start), segment_bytes_(segment_bytes) {}

  Address take(int64_t bytes);
  int64_t used() const { return used_; }
  // Gives back all that was taken since used() was `earlier`.
  void rewind(int64_t earlier) { used_ = earlier; }

  // Sets the program's arena to end with the scratch, and adds the cuts that this needs.
  void extend_arena(Program& program) const;

 private:
  int64_t start_, segment_bytes_;
  int64_t used_ = 0;
  int64_t most_used_ = 0;
  std::set<int64_t> crossed_;  // The starts of segments that an array of more than a segment lies across.
};

}  // namespace canter::gpu
