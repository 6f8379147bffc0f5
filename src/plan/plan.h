// A plan: kernels, copies and control flow over storage, for any target.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "kernel/kernel.h"
#include "support/dump.h"

namespace canter::plan {

struct Storage {
  enum class Kind : uint8_t {
    Argument,
    Result,
    Constant,
    Temporary,
    Tile
  };  // A Tile lives within one tile of a Chain.

  Kind kind = Kind::Temporary;
  int64_t bytes = 0;
  int index = 0;  // Of the argument or result.
  Literal constant;
  int64_t offset = 0;  // Of a temporary, in the arena.
};

struct Slot {
  int storage = 0;
  int64_t offset = 0;
  bool operator==(const Slot&) const = default;
};

// The kinds and their slots are those of runtime/program.h, but a kernel's slots are its buffers. A Chain runs the
// kernels of its one body in order for each tile, and its tiles in any order; its slots are theirs, less the Tiles.
struct Step {
  enum class Kind : uint8_t { Kernel, Copy, Routine, While, Case, Chain };

  Kind kind = Kind::Kernel;
  const Node* node = nullptr;
  std::shared_ptr<kernel::Kernel> kernel;
  std::vector<Slot> slots;  // A While has its carries after its condition.
  int64_t bytes = 0;
  std::vector<std::vector<Step>> bodies;
};

struct Plan {
  std::vector<Storage> storages;
  std::vector<Step> steps;
  int64_t arena_bytes = 0;
};

// Visits each step and those of its bodies, or each of their slots.
void for_each_step(std::vector<Step>& steps, const std::function<void(Step&)>& visit);
void for_each_slot(std::vector<Step>& steps, const std::function<void(Slot&)>& visit);

// The sizes of array that are worth a chain, and of tile to aim for.
struct ChainSizes {
  int64_t large_bytes;
  int64_t tile_bytes;
};
constexpr ChainSizes kCpuChains = {int64_t{2} << 20, int64_t{640} << 10};  // A tile stays in one core's cache.
constexpr ChainSizes kGpuChains = {int64_t{64} << 20, int64_t{16} << 20};  // A tile keeps a whole GPU busy.

// Plans a function of the core. Result i starts with the contents of parameter result_aliases[i], unless that is -1.
Plan make_plan(const Module& module, const Region& body, const std::vector<int>& result_aliases,
               const ChainSizes& chains, Dump& dump);

struct TaskList;

// Gives every value storage, updating in place where nothing reads the old contents later, and copying elsewhere.
Plan assign_storage(TaskList& list, const std::vector<int>& result_aliases);

// Makes a Chain of consecutive kernels that hand large arrays on block by block, such as those of attention, so that
// only a block of each is ever in memory.
void tile_chains(Plan& plan, const ChainSizes& sizes);

// Gives temporaries offsets, so that those alive at the same time do not overlap.
void lay_out_arena(Plan& plan);

std::string to_string(const Plan& plan);

}  // namespace canter::plan
