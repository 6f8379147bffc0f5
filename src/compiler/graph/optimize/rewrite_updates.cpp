#include <algorithm>
#include <unordered_set>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/legalize/formula.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/combiners.h"
#include "compiler/graph/optimize/optimize.h"
#include "compiler/graph/optimize/passes.h"
#include "support/parts.h"

namespace canter {
namespace {

// A scatter's parts depend on its sizes alone, so that its sums do not depend on the machine.
constexpr int64_t kFewestParts = 8;
constexpr int64_t kUpdatesPerElement = 64;  // In a part, on average, if there are enough for more parts than that.
constexpr int64_t kShortestPart = 1024;     // Updated elements.

bool is_made_from(Value value, Value source) {
  std::vector<Value> stack = {value};
  for (std::unordered_set<const Node*> seen; !stack.empty() && seen.size() < 256;) {
    const Value next = stack.back();
    stack.pop_back();
    if (next == source) return true;
    if (seen.insert(next.node).second)
      stack.insert(stack.end(), next.node->operands.begin(), next.node->operands.end());
  }
  return false;
}

// The start of the one whole-rank window that the node updates, if that is constant and in range.
std::optional<Ints> constant_start(const Node& node, Value update) {
  const Ints& shape = node.type().shape;
  if (update.shape().size() != shape.size()) return std::nullopt;
  Ints start(shape.size(), 0);
  const bool scatters = node.op == Op::Scatter;
  const Ints dimensions =
      scatters ? node.attributes.ints("scatter_dims_to_operand_dims") : other_dimensions(std::ssize(shape), {});
  if (scatters && node.attributes.ints("update_window_dims").size() != shape.size()) return std::nullopt;
  for (int64_t i = 0; i < std::ssize(dimensions); ++i) {
    const Node& index = *node.operands[scatters ? 1 : 2 + i].node;
    if (index.op != Op::Constant) return std::nullopt;
    const int64_t d = dimensions[i];
    start[d] = index.attributes.literal("value").integer(scatters ? i : 0);
    if (start[d] < 0 || start[d] > shape[d] - update.shape()[d]) return std::nullopt;
  }
  return start;
}

// A stencil. In place, it would need its update in memory first.
std::optional<Values> update_out_of_place(Builder& builder, const Node& node) {
  const Value old = node.operands[0];
  const Value update = node.operands[node.op == Op::Scatter ? 2 : 1];
  if (node.types.size() != 1 || 4 * update.type().size() < 3 * old.type().size()) return std::nullopt;
  const std::optional<Ints> start = constant_start(node, update);
  if (!start || !is_made_from(update, old) || !std::ranges::all_of(node.regions, is_formula)) return std::nullopt;

  Ints rest = old.shape();
  for (size_t i = 0; i < rest.size(); ++i) rest[i] -= (*start)[i] + update.shape()[i];
  Value fresh = builder.pad(update, builder.splat({update.dtype(), {}}, 0), *start, rest);
  if (node.op == Op::Scatter) fresh = apply_to_tensors(builder, node.regions[0], {old, fresh})[0];
  const Value inside =
      builder.pad(builder.splat({DType::Bool, update.shape()}, 1), builder.splat({DType::Bool, {}}, 0), *start, rest);
  return Values{builder.select(inside, fresh, old)};
}

// A histogram. Each part of the updates goes to a copy of its own, so that threads can share them out, and
// each sum rounds less.
std::optional<Values> scatter_in_parts(Builder& builder, const Node& node) {
  const Op op = node.types.size() == 1 ? combiner_op(node.regions[0]) : Op::Parameter;
  const Value indices = node.operands[1];
  const Value updates = node.operands.back();
  const Attributes& old = node.attributes;
  const int64_t count = updates.type().size();
  const bool chooses = op == Op::Maximum || op == Op::Minimum;
  if ((op != Op::Add && !chooses) || count < (1 << 16) || count < 4 * kFewestParts * node.type().size() ||
      !is_signed(indices.dtype()) || (is_float(updates.dtype()) && bit_width(updates.dtype()) < 32) ||
      old.integer("index_vector_dim") == 0 || contains(old.ints("update_window_dims"), 0) ||
      !old.ints("input_batching_dims").empty() || old.ints("scatter_dims_to_operand_dims").empty() ||
      updates.shape()[0] < 64) {
    return std::nullopt;
  }
  const int64_t part_size = std::max(kUpdatesPerElement * node.type().size(), kShortestPart);
  const int64_t wanted =
      is_float(updates.dtype()) && !chooses ? std::max(count / part_size, kFewestParts) : kFewestParts;
  const int64_t length = part_length(updates.shape()[0], (updates.shape()[0] + wanted - 1) / wanted);
  const Value zero = builder.splat({updates.dtype(), {}}, -0.0);
  const Value cut_indices = cut(builder, indices, 0, length, builder.splat({indices.dtype(), {}}, -1));
  const Type copies(updates.dtype(), concatenated({cut_indices.shape()[0]}, node.type().shape));
  Attributes attributes = {{"input_batching_dims", Ints{0}},
                           {"scatter_indices_batching_dims", Ints{0}},
                           {"index_vector_dim", old.integer("index_vector_dim") + 1}};
  for (const char* name : {"update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"}) {
    attributes.set(name, shifted(old.ints(name), 1));
  }
  const Value operand = node.operands[0];
  const Value start = chooses ? builder.broadcast(operand, copies.shape, shifted(sequence(operand.type().rank()), 1))
                              : builder.splat(copies, -0.0);
  Node* parts = builder.node(Op::Scatter, {start, cut_indices, cut(builder, updates, 0, length, zero)}, {copies},
                             attributes, {builder.combiner(op, copies.dtype)});
  const Value total = builder.reduce(op, parts->result(), builder.constant(identity_of(op, copies.dtype)), {0});
  return Values{chooses ? total : builder.binary(op, operand, total)};
}

}  // namespace

void rewrite_updates(Module& module) {
  const bool wants_parts = !module.attributes.flag(kParallelScatters);
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op != Op::Scatter && node.op != Op::DynamicUpdateSlice) return std::nullopt;
    if (std::optional<Values> whole = update_out_of_place(builder, node)) return whole;
    return node.op == Op::Scatter && wants_parts ? scatter_in_parts(builder, node) : std::nullopt;
  });
}

}  // namespace canter
