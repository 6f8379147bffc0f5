// A function of the loop IR as a CPU calls it: on a range of its tasks.
#pragma once

#include <compare>

#include "compiler/loops/function.h"

namespace canter::cpu {

using namespace loops;

// A procedure that many kernels share, so that it is compiled once. See cpu/microkernels.h.
struct Microkernel {
  enum class Job : uint8_t { MultiplyTiles, MultiplyNibbleBlocks, MultiplyByteBlocks, Transpose };

  Job job;
  Scalar type;
  int vectors;  // Across a panel.
  // How MultiplyTiles multiplies the operand that it reads in place by the panel.
  Kind multiply = Kind::Mul;
  int unsigned_operands = 0;  // As for a WideMul.
  // Elements of K that one instruction takes. They lie side by side in that operand. For blocks, the words of
  // activations in each.
  int words = 1;
  bool streams = false;      // It prefetches one run of memory, and not the places in a table.
  bool is_short = false;     // Its tiles have kShortTileRows. For blocks, its steps have half as many rows.
  bool overwrites = false;   // It never goes on from earlier sums, whatever its header says.
  bool has_offsets = false;  // Its blocks have offsets of their own, and not one zero point for all.
  auto operator<=>(const Microkernel&) const = default;
};

// It is called as a KernelFunction. Its arguments are `argument_count` buffers, then its microkernels, then the
// interrupt flag if it polls, then the C functions that code generation finds it needs.
struct Procedure : loops::Function {
  using Function::Function;

  int add_scratch(int64_t bytes);
  int add_microkernel(Microkernel microkernel);
  // Sets the number of tasks, and returns the loop of `task` over those of one call.
  Statement for_tasks(Expr task, Block task_body);

  std::vector<int64_t> stack_slots;  // Their sizes.
  int64_t scratch_bytes = 0;
  std::vector<Microkernel> microkernels;
  bool polls = false;

  Expr length;  // A variable for the end of the call's range, in a procedure that takes that as its size.
  int64_t tasks = 1;
  int64_t grain = 1;
};

std::string to_string(const Procedure& procedure);

}  // namespace canter::cpu
