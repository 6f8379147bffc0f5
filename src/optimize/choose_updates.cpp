// select(c, update(x), x) costs the whole array. It is the same as an update that changes nothing unless c holds.
#include "ir/dimensions.h"
#include "optimize/building.h"
#include "optimize/combiners.h"
#include "optimize/passes.h"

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

}  // namespace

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
      std::vector<Region> regions;
      for (const Region& region : update.regions) regions.push_back(copy_region(builder, region));
      return builder.node(update.op, operands, update.types, update.attributes, std::move(regions))->results();
    }
    return std::nullopt;
  });
}

}  // namespace canter
