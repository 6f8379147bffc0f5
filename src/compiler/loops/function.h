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

enum class BarrierKind : uint8_t {
  Workgroup,  // Orders the workgroup's accesses to its shared memory.
  Buffers,    // And to the arguments.
  Subgroup,   // Orders one subgroup's accesses to shared memory.
};

// On cooperative matrices. The first pointer names a matrix. Those that touch shared memory have a second one to the
// word at which it starts there, and `end` words from one row, or column, to the next.
enum class MatrixOp : uint8_t {
  Clear,
  LoadRows,
  LoadColumns,
  StoreRows,
  MultiplyAdd,  // Adds the product of the second and the third to the first.
  Scale,        // Multiplies each element of the first by that of the second.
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

    If,     // Runs bodies[0] if `value` holds. Only what uses a Let of its own is sure not to be hoisted out of it.
    While,  // Runs bodies[0]; then, if `value` holds, runs bodies[1] and starts again.

    // These need a CPU.
    Case,  // Runs bodies[value], or the last.
    Call,  // Calls microkernel number `callee` on `pointers`, for its tasks up to `end`.
    Copy,  // Copies `end` bytes, a constant, from pointers[0] to pointers[1].

    // These need a workgroup.
    WriteShuffled,  // A Write of the values of another invocation: the one whose number differs by the bits of `end`.
    WriteAtomic,    // A Write that combines each I32 with what is there, by `combiner`.
    Barrier,        // Waits for the others, and for their accesses to memory, as `barrier` says.

    Matrix,  // Does `matrix` on `pointers`: with the whole subgroup, or on a CPU's tile registers.
  };

  Form form = Form::Write;
  LoopKind loop = LoopKind::Serial;  // Of a For.
  BarrierKind barrier = BarrierKind::Workgroup;
  MatrixOp matrix = MatrixOp::Clear;
  Kind combiner = Kind::Add;
  kernel::Stores stores;
  Expr var, value, end;
  int callee = 0;
  int unsigned_operands = 0;  // Of a MultiplyAdd of bytes, as for a WideMul.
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
inline Statement barrier(BarrierKind kind = BarrierKind::Workgroup) {
  return {.form = Statement::Form::Barrier, .barrier = kind};
}
// `combiner` is Add, Min, Max, UMin, UMax, And, Or or Xor.
inline Statement atomic_write(Kind combiner, kernel::Stores stores) {
  return {.form = Statement::Form::WriteAtomic, .combiner = combiner, .stores = std::move(stores)};
}

inline void append(Block& block, Block more) {
  block.insert(block.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

// Visits each statement, and after it those of its bodies.
void for_each_statement(const Block& block, const std::function<void(const Statement&)>& visit);
// Every expression in a block.
Exprs roots_of(const Block& block);
void substitute(Block& block, kernel::Substitution& substitution);

enum class MemorySpace : uint8_t {
  Argument,
  Scratch,    // A CPU thread's own, which stays in its cache.
  Stack,      // Becomes a CPU's registers where it can.
  Workgroup,  // Shared by the invocations of a GPU's workgroup.
  Private,    // One invocation's.
  Matrix,     // A cooperative matrix, in the registers of a subgroup, or one of a CPU's tile registers.
};

enum class MatrixRole : uint8_t { Lhs, Rhs, Accumulator };

// What loads and stores name by its number.
struct Buffer {
  MemorySpace space = MemorySpace::Argument;
  int index = 0;       // Of an argument, a stack slot or a tile register.
  int64_t offset = 0;  // In bytes, into that or into scratch.
  // A GPU's own memory is typed.
  Scalar type = Scalar::I8;
  int64_t size = 0;
  int vector_width = 1;  // How many 32-bit elements of shared memory one access can move.
  // Of a matrix, which has `size` elements.
  MatrixRole role = MatrixRole::Accumulator;
  int64_t rows = 0;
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
