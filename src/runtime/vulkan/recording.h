// A program's dispatches as command buffers, which are recorded when they are first wanted and then kept.
#pragma once

#include <deque>
#include <map>

#include "runtime/device/control_flow.h"
#include "runtime/vulkan/context.h"

namespace canter::vulkan {

// Part of a DispatchStep: its workgroups from `first_group` on.
struct Dispatch {
  const Step* step = nullptr;
  uint32_t first_address = 0;  // In the table.
  uint32_t first_group = 0;
};

// Consecutive dispatches with no control flow between, few enough for one submission.
struct Batch {
  std::vector<Dispatch> dispatches;
  double operations = 0;
};

// What one submission runs. A loop's body is in it once for each trip.
using Sequence = std::vector<const Batch*>;

class Recording {
 public:
  Recording(Context& context, const Program& program, const RoutineResolver& resolver);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  const runtime::ControlFlow<Batch>& control_flow() const { return control_flow_; }
  // For the control flow's addresses, which a run writes before its commands.
  const Piece& table() const { return *table_; }

  // The rest is used under the context's lock.

  // Returns the submission's number.
  uint64_t submit(const Sequence& sequence);
  // Runs a batch's dispatches one at a time, and returns the nanoseconds at which each began and the last ended.
  std::vector<int64_t> run_timed(const Batch& batch) const;

  const void* table_owner = nullptr;  // The run whose addresses the table holds.

 private:
  // Some drivers cannot chain command buffers that may be in several submissions at once, so a sequence has a copy for
  // each submission of it that is under way.
  struct Copy {
    VkCommandBuffer commands = nullptr;
    uint64_t submission = 0;  // The last that it was in.
  };

  VkCommandBuffer record(const Sequence& sequence) const;
  void record(VkCommandBuffer commands, const Dispatch& dispatch) const;
  void release_idle_copies();

  Context& context_;
  runtime::ControlFlow<Batch> control_flow_;
  OwnedPiece table_;
  std::vector<Pipeline> pipelines_;
  std::map<Sequence, std::deque<Copy>> copies_;  // The oldest submission first.
  int64_t kept_dispatches_ = 0;                  // In all of them.
  uint64_t last_submission_ = 0;
};

}  // namespace canter::vulkan
