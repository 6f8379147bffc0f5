// An arena for devices that cannot allocate all of it at once.
#pragma once

#include "compiler/plan/plan.h"

namespace canter::plan {

// As lay_out_arena(), in segments of at most `segment_bytes`, or of one larger temporary, that follow one another.
// Returns the offsets at which the second and later ones start.
std::vector<int64_t> lay_out_arena_in_segments(Plan& plan, int64_t segment_bytes);

}  // namespace canter::plan
