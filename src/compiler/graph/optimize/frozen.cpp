#include "compiler/graph/optimize/frozen.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

// The value that `value` only views.
Value without_views(Value value) {
  while (info(value.node->op).kind == OpKind::View && !is_fence(value.node->op)) value = value.node->operands[0];
  return value;
}

// A product reads weights that were rounded to a narrower type, as under autocast, in that type.
Value stored_form(Value value, const Node& user) {
  value = without_views(value);
  if (value.node->op != Op::Convert || user.op != Op::DotGeneral) return value;
  const Value narrow = without_views(value.node->operands[0]);
  const bool was_rounded = narrow.node->op == Op::Convert && bit_width(narrow.dtype()) < bit_width(value.dtype());
  return was_rounded ? narrow : value;
}

// Whether storing a frozen value saves its user some work, and takes little memory. Dequantised weights would take
// much, and so would a copy of a table from which the user gathers a few rows.
bool is_worth_storing(Value value, const Node& user, const FrozenValues& frozen) {
  const Node& node = *value.node;
  const bool is_computed = info(node.op).kind == OpKind::Elementwise || node.op == Op::Reduce;
  if (!is_computed || node.types.size() > 1 || value.type().size() == 1 || frozen.source_bytes(value) <= 0)
    return false;
  if (std::ranges::max(value.shape()) == value.type().size()) return true;  // One number for each channel.
  return (user.op == Op::DotGeneral || user.op == Op::Convolution) &&
         value.type().bytes() <= frozen.source_bytes(value);
}

}  // namespace

FrozenValues::FrozenValues(const Module& module) : source_bytes_(module.node_count(), -1) {
  const Function& function = module.functions[0];
  for (size_t i = 0; i < std::min(function.parameter_attributes.size(), function.body.parameters.size()); ++i) {
    const Value parameter = function.body.parameters[i];
    if (function.parameter_attributes[i].flag(kFrozen)) source_bytes_[parameter.node->id] = parameter.type().bytes();
  }
  const auto is_frozen = [&](Value value) { return contains(value); };
  for (Node* node : function.body.nodes) {
    const bool is_plain = node->op != Op::While && node->op != Op::Case && node->op != Op::CustomCall;
    if (!is_plain || !std::ranges::all_of(node->operands, is_frozen)) continue;
    if (!node->regions.empty() && !captured_values(*node).empty()) continue;
    const Literal* literal = constant_of(node->result());
    int64_t bytes = literal != nullptr && !literal->is_splat() ? node->type().bytes() : 0;
    for (const Value operand : node->operands) bytes += std::min(source_bytes(operand), operand.type().bytes());
    source_bytes_[node->id] = bytes;
  }
}

void store_frozen_values(Module& module) {
  const FrozenValues frozen(module);
  std::unordered_set<const Node*> stored;
  walk(module.functions[0].body, [&](Node& node) {
    if (node.types.empty() || frozen.contains(node.result())) return;
    for (const Value operand : node.operands) {
      const Value source = stored_form(operand, node);
      if (frozen.contains(operand) && is_worth_storing(source, node, frozen)) stored.insert(source.node);
    }
  });
  if (stored.empty()) return;
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (!stored.contains(&node)) return std::nullopt;
    Node* same = builder.node(node.op, node.operands, node.types, node.attributes, std::move(node.regions));
    return Values{materialize(builder, same->result())};
  });
}

}  // namespace canter
