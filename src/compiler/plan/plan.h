// A plan: kernels, copies and control flow over storage.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/graph/ir/graph.h"
#include "compiler/kernel/kernel.h"
#include "compiler/target/target.h"
#include "support/dump.h"

namespace canter::plan {

struct Storage {
  enum class Kind : uint8_t {
    Argument,
    Result,
    Constant,
    Temporary,
    Tile,      // It lives within one tile of a Chain.
    Prepared,  // The result of one of the plan's preparations.
  };

  Kind kind = Kind::Temporary;
  int64_t bytes = 0;
  int index = 0;  // Of the argument, result or preparation.
  Literal constant;
  int64_t offset = 0;      // Of a temporary, in the arena.
  bool is_frozen = false;  // It has the same contents on every run.
};

struct Slot {
  int storage = 0;
  int64_t offset = 0;
  bool operator==(const Slot&) const = default;
};

// The kinds are those of abi/program.h, and the slots stand for their addresses in order. A Chain runs the
// kernels of its one body in order for each tile, and its tiles in any order; its slots are theirs, less the Tiles.
struct Step {
  enum class Kind : uint8_t { Kernel, Copy, Routine, While, Case, Chain };

  Kind kind = Kind::Kernel;
  const Node* node = nullptr;
  std::shared_ptr<kernel::Kernel> kernel;
  std::vector<Slot> slots;  // A While has its carries after its condition.
  int64_t bytes = 0;        // That a Copy moves. For a Case, 1 if its index is a byte.
  std::vector<std::vector<Step>> bodies;
  std::optional<int64_t> trips;  // Of a While, if they are known.
  // A wave is a run of steps that do not depend on one another, and may run side by side.
  bool joins_wave = false;  // That of the step before it.
};

// The storage that a Kernel or a Copy reads and writes.
struct Footprint {
  Footprint() = default;
  explicit Footprint(const Step& step);

  // Whether one of the two writes what the other touches, so that they must keep their order.
  bool conflicts_with(const Footprint& other) const;
  void add(const Footprint& other);

  std::set<int> touched, written;
};

struct Plan {
  std::vector<Storage> storages;
  std::vector<Step> preparations;  // Kernels that run only once, before the first run.
  std::vector<Step> steps;
  int64_t arena_bytes = 0;
};

// Visits each step and those of its bodies, or each of their slots.
void for_each_step(std::vector<Step>& steps, const std::function<void(Step&)>& visit);
void for_each_slot(std::vector<Step>& steps, const std::function<void(Slot&)>& visit);

// Plans the module's one function, which is of the core. Result i starts with the contents of parameter
// result_aliases[i], unless that is -1.
Plan make_plan(const Module& module, const std::vector<int>& result_aliases, const Target& target, Dump& dump);

struct TaskList;

// Gives every value storage, updating in place where nothing reads the old contents later, and copying elsewhere.
Plan assign_storage(TaskList& list, const std::vector<int>& result_aliases);

// Makes preparations of the kernels that read only what is frozen.
void find_preparations(Plan& plan, const Tuning& tuning);
// Returns the storage that the step writes, which is the plan's next.
int add_preparation(Plan& plan, Step step, int64_t bytes);

// Tile-and-fuse. Makes a Chain of consecutive kernels that hand large arrays on block by block, such as those of
// attention, so that only a block of each is ever in memory.
void tile_chains(Plan& plan, const Tuning& tuning);

// Moves steps forward into the waves of earlier ones that they do not depend on.
void form_waves(Plan& plan, const Tuning& tuning, int threads = 1);

// Gives temporaries offsets by their liveness, so that those that are live in the same wave do not overlap.
void lay_out_arena(Plan& plan);

// Throws if a step or its kernel is malformed, or a wave has a race. With `has_arena`, temporaries have their offsets.
void verify(const Plan& plan, bool has_arena);

std::string to_string(const Plan& plan);

}  // namespace canter::plan
