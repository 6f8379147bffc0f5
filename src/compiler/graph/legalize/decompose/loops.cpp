// Ops that run a region for each element or each slice.
#include "compiler/graph/legalize/decompose/decompose.h"
#include "compiler/graph/legalize/formula.h"

namespace canter {
namespace {

// Runs `region` on each slice of the inputs along `dimension`, with the carries last among its parameters and
// results. Returns its other results stacked into tensors of the types `stacked`, and then the last carries.
Values scan(Builder& builder, const Region& region, const Values& inputs, const Values& carries,
            const std::vector<Type>& stacked, int64_t dimension, bool reverse) {
  const int64_t length = (inputs.empty() ? stacked[0] : inputs[0].type()).shape[dimension];
  Values state;
  for (const Type& type : stacked) state.push_back(builder.splat(type, 0));
  state.insert(state.end(), carries.begin(), carries.end());
  return builder.for_loop(length, state, [&](Builder& body, Value step, const Values& current) {
    const Value last = body.splat(step.type(), static_cast<double>(length - 1));
    const auto corner = [&](Value tensor) {
      Values start(tensor.shape().size(), body.splat(step.type(), 0));
      start[dimension] = reverse ? body.binary(Op::Subtract, last, step) : step;
      return start;
    };
    const auto slice_shape = [&](Value tensor) {
      Ints shape = tensor.shape();
      shape[dimension] = 1;
      return shape;
    };
    Values arguments;
    for (Value input : inputs) {
      const Value slice = body.dynamic_slice(input, corner(input), slice_shape(input));
      arguments.push_back(body.reshape(slice, region.parameters[arguments.size()].shape()));
    }
    arguments.insert(arguments.end(), current.begin() + std::ssize(stacked), current.end());
    Values next = body.inline_region(region, arguments);
    for (size_t i = 0; i < stacked.size(); ++i) {
      next[i] =
          body.dynamic_update_slice(current[i], body.reshape(next[i], slice_shape(current[i])), corner(current[i]));
    }
    return next;
  });
}

}  // namespace

Value decompose_map(Builder& builder, const Node& node) {
  const Region& region = node.regions[0];
  if (is_formula(region)) return apply_to_tensors(builder, region, node.operands)[0];
  const Ints flat = {node.type().size()};
  Values inputs;
  for (Value operand : node.operands) inputs.push_back(builder.reshape(operand, flat));
  return builder.reshape(scan(builder, region, inputs, {}, {node.type().with_shape(flat)}, 0, false)[0],
                         node.type().shape);
}

Values decompose_scan(Builder& builder, const Node& node) {
  const int64_t carries = node.attributes.integer("carries");
  const auto first_carry = node.operands.end() - carries;
  return scan(builder, node.regions[0], Values(node.operands.begin(), first_carry),
              Values(first_carry, node.operands.end()), {node.types.begin(), node.types.end() - carries},
              node.attributes.integer("dimension"), node.attributes.flag("is_reverse"));
}

}  // namespace canter
