// What each op of the core means: one element of its result, from elements of its operands.
#pragma once

#include "compiler/graph/ir/graph.h"
#include "compiler/kernel/kernel.h"

namespace canter::plan {

// Answers a definition's questions. Fusion records them; lowering recurses or loads.
class Context {
 public:
  virtual ~Context() = default;

  virtual kernel::Pool& pool() = 0;
  // An element of `value`. The indices may lie outside it if the element is then not used.
  virtual kernel::Expr element(Value value, const kernel::Exprs& indices) = 0;
  // An element of the u8 tensor `bytes`, read as nibbles.
  virtual kernel::Expr nibble(Value bytes, kernel::Expr position) = 0;
  // What result `index` of the kernel's root holds so far.
  virtual kernel::Expr current(int index, kernel::Expr position) = 0;
  // A variable for a reduction to run over.
  virtual kernel::Expr new_var(int64_t extent) = 0;
};

// The element at `indices` of each result of a node that is not is_opaque() or is_always_root().
kernel::Exprs define(Context& context, const Node& node, const kernel::Exprs& indices);

// The loops that write all of a node's results. Stores go to buffers numbered as the results.
struct RootDefinition {
  std::vector<kernel::Axis> axes;
  kernel::Stores stores;
  kernel::Exprs indices;  // The point of the result, or of the update, that the axes are at.
};
// Chooses the axes.
RootDefinition root_axes(kernel::Pool& pool, const Node& node);
// Adds the stores of a node that is_always_root().
void define_update(Context& context, const Node& node, RootDefinition& root);

// Runs as a step of its own, on operands in memory.
inline bool is_opaque(Op op) { return op == Op::While || op == Op::Case || op == Op::CustomCall; }
inline bool is_always_root(Op op) { return op == Op::DynamicUpdateSlice || op == Op::Scatter || op == Op::Scan; }
inline bool is_part_of_attention(Op op) { return op == Op::Scores || op == Op::Attention; }
inline bool is_contraction(Op op) { return op == Op::DotGeneral || op == Op::Convolution || is_part_of_attention(op); }
// How many leading operands a kernel's root updates in place.
inline size_t updated_operands(const Node& node) {
  return node.op == Op::DynamicUpdateSlice || node.op == Op::Scatter ? node.types.size() : 0;
}

// Whether each element of both of a contraction's operands is used more often than unrolling can cover.
bool is_gemm(const Node& node);

// How many elements each result element combines; 1 for nodes that do not reduce.
int64_t reduced_points(const Node& node);
// Reductions this short are written out term by term.
constexpr int64_t kUnrolledReduction = 4;

// A region's results for scalar `arguments`.
kernel::Exprs apply_region(Context& context, const Region& region, const kernel::Exprs& arguments);

// The place in an operand of `size` elements, `dilation` apart, that `place` falls on. `inside` becomes false in
// the holes and, if the operand is `padded`, outside it.
kernel::Expr undilate(kernel::Expr place, int64_t dilation, int64_t size, bool padded, kernel::Expr& inside);

// The parts of define() that live in other files.
kernel::Exprs define_reduction(Context& context, const Node& node, const kernel::Exprs& indices);
kernel::Expr define_indexed_read(Context& context, const Node& node, const kernel::Exprs& indices);

}  // namespace canter::plan
