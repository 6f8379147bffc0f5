// A program's dispatches as command buffers, recorded once.
#pragma once

#include "runtime/device/control_flow.h"
#include "runtime/vulkan/context.h"

namespace canter::vulkan {

// Part of a DispatchStep: its workgroups from `first_group` on.
struct Dispatch {
  const Step* step = nullptr;
  uint32_t first_address = 0;  // In the table.
  uint32_t first_group = 0;
};

// Consecutive dispatches in one command buffer.
struct Batch {
  std::vector<Dispatch> dispatches;
  double operations = 0;
  VkCommandBuffer commands = nullptr;
};

class Recording {
 public:
  Recording(Context& context, const Program& program, const RoutineResolver& resolver);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  const runtime::ControlFlow<Batch>& control_flow() const { return control_flow_; }
  // For the control flow's addresses, which a run writes before its commands.
  const Piece& table() const { return *table_; }

  // Runs a batch's dispatches one at a time, and returns the nanoseconds at which each began and the last ended.
  // The caller holds the context's lock.
  std::vector<int64_t> run_timed(const Batch& batch) const;

  // These two are kept under the context's lock.
  uint64_t last_submission = 0;
  const void* table_owner = nullptr;  // The run whose addresses the table holds.

 private:
  void record(Batch& batch);
  void record(VkCommandBuffer commands, const Dispatch& dispatch) const;
  void release();

  Context& context_;
  runtime::ControlFlow<Batch> control_flow_;
  OwnedPiece table_;
  std::vector<Pipeline> pipelines_;
  std::vector<VkCommandBuffer> recorded_;
};

}  // namespace canter::vulkan
