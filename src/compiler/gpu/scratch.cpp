#include "compiler/gpu/scratch.h"

#include <algorithm>

#include "compiler/kernel/index.h"

namespace canter::gpu {

Address Scratch::take(int64_t bytes) {
  const int64_t next_segment = kernel::round_up(used_, segment_bytes_);
  const int64_t offset = used_ + bytes <= next_segment ? used_ : next_segment;
  used_ = offset + kernel::round_up(bytes, 64);
  most_used_ = std::max(most_used_, used_);
  for (int64_t cut = offset + segment_bytes_; cut < used_; cut += segment_bytes_) crossed_.insert(cut);
  return {Space::Arena, 0, static_cast<uint64_t>(start_ + offset)};
}

void Scratch::extend_arena(Program& program) const {
  program.arena_bytes = start_ + most_used_;
  if (start_ + most_used_ <= segment_bytes_) return;
  for (int64_t cut = 0; cut < most_used_; cut += segment_bytes_) {
    if (start_ + cut > 0 && !crossed_.contains(cut)) program.arena_cuts.push_back(start_ + cut);
  }
}

}  // namespace canter::gpu
