// select(c, update(x), x) costs the whole array. It is the same as an update that changes nothing unless c holds.
#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/combiners.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

constexpr int64_t kElementsPerUpdate = 4;  // At least, for a choice that differs from element to element.

bool is_small(Value update, Value array) { return update.type().size() * kElementsPerUpdate <= array.type().size(); }

// The elements of `array`, which has the operand's shape, that the scatter's updates meet.
Value gather_like(Builder& builder, const Node& scatter, Value array) {
  const Attributes& numbers = scatter.attributes;
  const Ints& update_shape = scatter.operands[2].shape();
  const Ints windowless = concatenated(numbers.ints("inserted_window_dims"), numbers.ints("input_batching_dims"));
  const Ints windowed = other_dimensions(array.type().rank(), windowless);
  Ints slice_sizes(array.type().rank(), 1);
  for (size_t i = 0; i < windowed.size(); ++i)
    slice_sizes[windowed[i]] = update_shape[numbers.ints("update_window_dims")[i]];
  return builder.op(Op::Gather, {array, scatter.operands[1]}, {array.dtype(), update_shape},
                    {{"offset_dims", numbers.ints("update_window_dims")},
                     {"collapsed_slice_dims", numbers.ints("inserted_window_dims")},
                     {"operand_batching_dims", numbers.ints("input_batching_dims")},
                     {"start_indices_batching_dims", numbers.ints("scatter_indices_batching_dims")},
                     {"start_index_map", numbers.ints("scatter_dims_to_operand_dims")},
                     {"index_vector_dim", numbers.integer("index_vector_dim")},
                     {"slice_sizes", slice_sizes}});
}

// Updates with which the scatter would change nothing, if there are any.
Value idle_updates(Builder& builder, const Node& scatter) {
  const Region& combiner = scatter.regions[0];
  const Type& type = scatter.operands[2].type();
  if (combiner.parameters[0].dtype() != type.dtype) return {};
  if (combiner.results[0] == combiner.parameters[1]) return gather_like(builder, scatter, scatter.operands[0]);
  const Op op = combiner_op(combiner);
  return op == Op::Parameter ? Value()
                             : builder.broadcast(builder.constant(identity_of(op, type.dtype)), type.shape, {});
}

// Makes the update's operands do nothing unless `condition` is `wanted`. Returns false if it cannot.
bool make_conditional(Builder& builder, const Node& update, Value condition, bool wanted, Values& operands) {
  const auto choose = [&](Value holds, Value& operand, Value otherwise) {
    operand = builder.select(holds, wanted ? operand : otherwise, wanted ? otherwise : operand);
  };
  const Value scalar = repeated_scalar(builder, condition);
  if (update.op == Op::DynamicUpdateSlice) {
    if (!scalar && !is_small(operands[1], operands[0])) return false;
    const Values start(operands.begin() + 2, operands.end());
    const Ints& window = operands[1].shape();
    const Value holds =
        scalar ? builder.broadcast(scalar, window, {}) : builder.dynamic_slice(condition, start, window);
    choose(holds, operands[1], builder.dynamic_slice(operands[0], start, window));
    return true;
  }
  if (update.types.size() != 1) return false;
  if (scalar && is_signed(operands[1].dtype()) && !update.attributes.ints("scatter_dims_to_operand_dims").empty()) {
    const Value out_of_range = builder.splat(operands[1].type(), -1);
    choose(builder.broadcast(scalar, out_of_range.shape(), {}), operands[1], out_of_range);
    return true;
  }
  const Value idle = is_small(operands[2], operands[0]) ? idle_updates(builder, update) : Value();
  if (!idle) return false;
  choose(gather_like(builder, update, condition), operands[2], idle);
  return true;
}

bool is_zeros(Value x) {
  const Literal* literal = constant_of(x);
  if (literal == nullptr || x.type().size() == 0 || !literal->is_splat()) return false;
  return literal->bits(0) == 0;
}

// An array where a condition has the value `kept`, and zeros elsewhere.
struct Masked {
  Value condition, array;
  bool kept;
};

std::optional<Masked> as_masked(Value x) {
  const Values& operands = x.node->operands;
  if (x.node->op != Op::Select || is_zeros(operands[1]) == is_zeros(operands[2])) return std::nullopt;
  const bool kept = is_zeros(operands[2]);
  return Masked{operands[0], operands[kept ? 1 : 2], kept};
}

bool clears_elements(const Node& node) {
  if (node.op == Op::DynamicUpdateSlice) return is_zeros(node.operands[1]);
  if (node.op != Op::Scatter || node.types.size() != 1) return false;
  const Region& combiner = node.regions[0];
  return combiner.results[0] == combiner.parameters[1] && is_zeros(node.operands[2]);
}

Node* with_operands(Builder& builder, const Node& node, const Values& operands) {
  std::vector<Region> regions;
  for (const Region& region : node.regions) regions.push_back(copy_region(builder, region));
  return builder.node(node.op, operands, node.types, node.attributes, std::move(regions));
}

// The sum of the two, if they are the halves of one array, and some elements of the first may have been cleared.
Value rejoin(Builder& builder, Value first, Value second) {
  const Node& update = *first.node;
  const bool is_cleared = clears_elements(update);
  const std::optional<Masked> half = as_masked(is_cleared ? update.operands[0] : first);
  const std::optional<Masked> rest = as_masked(second);
  if (!half || !rest || half->condition != rest->condition || half->array != rest->array || half->kept == rest->kept)
    return {};
  if (!is_cleared) return half->array;
  Values operands = update.operands;
  operands[0] = half->array;
  const Value cleared = with_operands(builder, update, operands)->result();
  return builder.select(half->condition, half->kept ? cleared : half->array, half->kept ? half->array : cleared);
}

// Reads the array itself and masks what it read, so that the planner sees the read as one to make before an update.
Value read_before_masking(Builder& builder, Node& read) {
  const std::optional<Masked> half = as_masked(read.operands[0]);
  if (!half || !is_small(read.result(), half->array)) return {};
  const auto read_from = [&](Value array) {
    Values operands = read.operands;
    operands[0] = array;
    return builder.op(read.op, operands, {array.dtype(), read.type().shape}, read.attributes);
  };
  const Value scalar = repeated_scalar(builder, half->condition);
  const Value holds = scalar ? builder.broadcast(scalar, read.type().shape, {}) : read_from(half->condition);
  const Value part = read_from(half->array);
  const Value zeros = builder.splat(part.type(), 0);
  return builder.select(holds, half->kept ? part : zeros, half->kept ? zeros : part);
}

}  // namespace

void rejoin_split_sums(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    Value better;
    if (node.op == Op::Gather || node.op == Op::DynamicSlice) better = read_before_masking(builder, node);
    if (node.op == Op::Add) better = rejoin(builder, node.operands[0], node.operands[1]);
    if (node.op == Op::Add && !better) better = rejoin(builder, node.operands[1], node.operands[0]);
    return better ? std::optional(Values{better}) : std::nullopt;
  });
}

void choose_updates(Module& module) {
  rewrite(module, [](Builder& builder, Node& choice) -> std::optional<Values> {
    if (choice.op != Op::Select) return std::nullopt;
    for (const bool wanted : {true, false}) {
      const Node& update = *choice.operands[wanted ? 1 : 2].node;
      const Value unchanged = choice.operands[wanted ? 2 : 1];
      if ((update.op != Op::Scatter && update.op != Op::DynamicUpdateSlice) || update.operands[0] != unchanged)
        continue;
      Values operands = update.operands;
      if (!make_conditional(builder, update, choice.operands[0], wanted, operands)) continue;
      return with_operands(builder, update, operands)->results();
    }
    return std::nullopt;
  });
}

}  // namespace canter
