// The program as kernels and control flow over values that live in memory.
#pragma once

#include <memory>
#include <vector>

#include "compiler/graph/ir/graph.h"
#include "compiler/kernel/kernel.h"
#include "compiler/plan/fuse.h"

namespace canter::plan {

// One of a kernel's buffers: a value, from some byte on.
struct Binding {
  Value value;
  int64_t offset = 0;
};

struct TaskList;

struct Task {
  Node* node = nullptr;
  std::shared_ptr<kernel::Kernel> kernel;  // Null for an opaque node.
  std::vector<Binding> bindings;           // A kernel's buffers, starting with one for each of `writes`.
  Values operands;                         // Of an opaque node.
  Values writes;
  Values updates;  // For each of `writes`, the value that it starts as, or null. Empty if none does.
  Values reads;    // All that it needs, with what its bodies capture and what it updates.
  std::vector<TaskList> bodies;
};

// A value that only reshapes another has no task: the lists name the other one in its place.
struct TaskList {
  Values parameters;
  std::vector<Task> tasks;
  Values results;
};

// Writes each fused group in the kernel IR.
TaskList lower(const Region& body, const Fusion& fusion);

// Reorders tasks so that, where dependencies allow, a value is overwritten only after its last read. Result i
// is meant for the memory of targets[i], where that is not null.
void order_tasks(TaskList& list, const Values& targets);

}  // namespace canter::plan
