#include "ir/dimensions.h"
#include "passes/passes.h"

namespace canter {
namespace {

bool is_control_flow(const Node* node) {
  return node->op == Op::While || node->op == Op::Case || node->op == Op::CustomCall;
}

// Runs every branch and selects among their results.
std::optional<Values> run_all_branches(Builder& builder, Node& node) {
  if (node.op != Op::Case || has_side_effects(node)) return std::nullopt;
  for (const Region& branch : node.regions) {
    if (std::ranges::any_of(branch.nodes, is_control_flow)) return std::nullopt;
  }
  Values results = builder.inline_region(node.regions.back(), {});
  for (size_t branch = 0; branch + 1 < node.regions.size(); ++branch) {
    const Value index = node.operands[0];
    const Value chosen = builder.compare("EQ", index, builder.splat(index.type(), static_cast<double>(branch)));
    const Values own = builder.inline_region(node.regions[branch], {});
    for (size_t i = 0; i < own.size(); ++i) {
      results[i] = builder.select(builder.broadcast(chosen, own[i].shape(), {}), own[i], results[i]);
    }
  }
  return results;
}

// One loop over the results, around one over the elements that each combines.
Values reduce_in_loops(Builder& builder, const Node& node) {
  const int64_t count = std::ssize(node.types);
  const Ints& reduced = node.attributes.ints("dimensions");
  const Ints order = concatenated(other_dimensions(node.operands[0].type().rank(), reduced), reduced);
  const int64_t rows = node.type().size();
  const int64_t columns = node.operands[0].type().size() / rows;
  Values inputs;
  Values outputs;
  for (int64_t i = 0; i < count; ++i) {
    inputs.push_back(builder.reshape(builder.transpose(node.operands[i], order), {rows, columns}));
    outputs.push_back(builder.splat(node.types[i].with_shape({rows}), 0));
  }
  const Values inits(node.operands.begin() + count, node.operands.end());
  outputs = builder.for_loop(rows, outputs, [&](Builder& outer, Value row, const Values& current) {
    Values next = outer.for_loop(columns, inits, [&](Builder& inner, Value column, Values arguments) {
      for (Value input : inputs)
        arguments.push_back(inner.reshape(inner.dynamic_slice(input, {row, column}, {1, 1}), {}));
      return inner.inline_region(node.regions[0], arguments);
    });
    for (int64_t i = 0; i < count; ++i)
      next[i] = outer.dynamic_update_slice(current[i], outer.reshape(next[i], {1}), {row});
    return next;
  });
  for (Value& output : outputs) output = builder.reshape(output, node.type().shape);
  return outputs;
}

}  // namespace

void sequence_combiners(Module& module) {
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (is_control_flow(&node)) return std::nullopt;
    for (Region& region : node.regions) {
      if (std::ranges::none_of(region.nodes, is_control_flow)) continue;
      rewrite(module, region, run_all_branches);
      if (std::ranges::none_of(region.nodes, is_control_flow)) continue;
      if (node.op == Op::Reduce) return reduce_in_loops(builder, node);
      fail_at(node, ErrorKind::Unsupported, "Canter cannot run a loop or a custom call in its region");
    }
    return std::nullopt;
  });
}

}  // namespace canter
