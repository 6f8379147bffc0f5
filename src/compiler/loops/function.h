// The loop IR: a scheduled kernel, as explicit loops around the kernel IR's expressions, which may now be vectors.
// procedure.h and shader.h add how a CPU and a GPU call one.
#pragma once

#include <string>
#include <vector>

#include "compiler/kernel/kernel.h"
#include "compiler/loops/config.h"

namespace canter::loops {

using kernel::Expr;
using kernel::Exprs;
using kernel::Kind;
using kernel::LoadView;
using kernel::Scalar;

struct Pointer {
  int buffer;
  Scalar type;
  Expr index;
};

enum class LoopKind : uint8_t {
  Serial,
  Tasks,        // A CPU's threads share it out: each call runs the range that it is given.
  Workgroups,   // A GPU runs the steps of these two side by side.
  Invocations,  // Of one workgroup.
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Form : uint8_t {
    Write,  // Computes all of `stores`, then stores them.
    For,    // Runs bodies[0] for `var` from `value` up to `end`.
    Let,    // Gives `var` the `value` for the rest of the loop, group or scope that it is in.
    Group,  // Runs bodies[0].
    Scope,  // The same, but nothing that it computes is hoisted out of it.

    // So far only the LLVM emitter takes these five.
    If,     // Runs bodies[0] if `value` holds. Only what uses a Let of its own is sure not to be hoisted out of it.
    While,  // Runs bodies[0]; then, if `value` holds, runs bodies[1] and starts again.
    Case,   // Runs bodies[value], or the last.
    Call,   // Calls microkernel number `callee` on `pointers`, for its tasks up to `end`.
    Copy,   // Copies `end` bytes, a constant, from pointers[0] to pointers[1].

    // These need a workgroup.
    WriteSubgroup,  // A Write of each value summed over the subgroup, by one of its invocations.
    Barrier,        // Waits for the workgroup's writes to its shared memory.
  };

  Form form = Form::Write;
  LoopKind loop = LoopKind::Serial;  // Of a For.
  kernel::Stores stores;
  Expr var, value, end;
  int callee = 0;
  std::vector<Pointer> pointers;
  std::vector<Block> bodies;
};

inline Statement for_range(Expr var, Expr begin, Expr end, Block body) {
  return {.form = Statement::Form::For, .var = var, .value = begin, .end = end, .bodies = {std::move(body)}};
}
Statement parallel_for(LoopKind kind, Expr var, Block body);
// Runs `body` for all of `var`, which may also be the constant 0.
Block for_all(Expr var, Block body);

inline Statement let(Expr var, Expr value) { return {.form = Statement::Form::Let, .var = var, .value = value}; }
// Binds `var` for `body` alone.
Statement let(Expr var, Expr value, Block body);

inline Statement if_then(Expr condition, Block body) {
  return {.form = Statement::Form::If, .value = condition, .bodies = {std::move(body)}};
}
inline Statement scope(Block body) { return {.form = Statement::Form::Scope, .bodies = {std::move(body)}}; }
inline Statement barrier() { return {.form = Statement::Form::Barrier}; }

inline void append(Block& block, Block more) {
  block.insert(block.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

// Visits each statement, and after it those of its bodies.
void for_each_statement(const Block& block, const std::function<void(const Statement&)>& visit);
// Every expression in a block.
Exprs roots_of(const Block& block);

enum class MemorySpace : uint8_t {
  Argument,
  Scratch,    // A CPU thread's own, which stays in its cache.
  Stack,      // Becomes a CPU's registers where it can.
  Workgroup,  // Shared by the invocations of a GPU's workgroup.
  Private,    // One invocation's.
};

// What loads and stores name by its number.
struct Buffer {
  MemorySpace space = MemorySpace::Argument;
  int index = 0;       // Of an argument or a stack slot.
  int64_t offset = 0;  // In bytes, into that or into scratch.
  // A GPU's own memory is typed.
  Scalar type = Scalar::I8;
  int64_t size = 0;
};

struct Function {
  // Its first buffers are the arguments.
  Function(std::shared_ptr<kernel::Pool> owner, int arguments, Config config);

  int add_buffer(Buffer buffer);

  std::shared_ptr<kernel::Pool> pool;
  int argument_count;
  std::vector<Buffer> buffers;
  Block body;
  std::vector<Config> configs;  // Of the schedule that made it, and then of those whose loops it has taken in.
};

// Its schedules, its own buffers and its body.
std::string to_string(const Function& function);

}  // namespace canter::loops
