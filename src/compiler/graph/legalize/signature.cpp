#include "compiler/graph/legalize/signature.h"

#include <algorithm>

namespace canter {
namespace {

Values split_all(Builder& builder, const Values& values, const Splitting& splitting) {
  Values parts;
  for (Value value : values) {
    const Values more = splitting.applies(value.type()) ? splitting.split(builder, value) : Values{value};
    parts.insert(parts.end(), more.begin(), more.end());
  }
  return parts;
}

void split_region(Module& module, Region& region, const Splitting& splitting, const SourceLocation* location) {
  const Region old = std::move(region);
  region = {};
  Builder builder(module, region, location);
  for (Value parameter : old.parameters) {
    if (!splitting.applies(parameter.type())) {
      region.parameters.push_back(parameter);
      continue;
    }
    Values parts;
    for (const Type& type : splitting.part_types(parameter.type())) parts.push_back(builder.parameter(type));
    parameter.node->replacement = {splitting.join(builder, parameter.type(), parts)};
  }
  region.nodes.insert(region.nodes.end(), old.nodes.begin(), old.nodes.end());
  region.results = split_all(builder, old.results, splitting);
}

// A value that stays one value keeps its attributes.
void split_attributes(std::vector<Attributes>& attributes, const Values& values, const Splitting& splitting) {
  std::vector<Attributes> split;
  attributes.resize(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t parts = splitting.applies(values[i].type()) ? splitting.part_types(values[i].type()).size() : 1;
    split.resize(split.size() + parts);
    if (parts == 1) split.back() = std::move(attributes[i]);
  }
  attributes = std::move(split);
}

}  // namespace

bool touches(const Node& node, bool (*applies)(const Type&)) {
  return std::ranges::any_of(node.types, applies) ||
         std::ranges::any_of(node.operands, [&](Value operand) { return applies(operand.type()); });
}

Values split_signature(Builder& builder, Node& node, const Splitting& splitting) {
  std::vector<Type> types;
  std::vector<size_t> ends;
  for (const Type& type : node.types) {
    const std::vector<Type> parts = splitting.applies(type) ? splitting.part_types(type) : std::vector{type};
    types.insert(types.end(), parts.begin(), parts.end());
    ends.push_back(types.size());
  }
  if (node.op != Op::CustomCall) {
    for (Region& region : node.regions) split_region(builder.module(), region, splitting, node.location);
  }
  const Values parts = builder
                           .node(node.op, split_all(builder, node.operands, splitting), std::move(types),
                                 std::move(node.attributes), std::move(node.regions))
                           ->results();
  Values results;
  for (size_t i = 0; i < node.types.size(); ++i) {
    const Values own(parts.data() + (i == 0 ? 0 : ends[i - 1]), parts.data() + ends[i]);
    results.push_back(splitting.applies(node.types[i]) ? splitting.join(builder, node.types[i], own) : own[0]);
  }
  return results;
}

void split_signature(Module& module, Function& function, const Splitting& splitting) {
  split_attributes(function.parameter_attributes, function.body.parameters, splitting);
  split_attributes(function.result_attributes, function.body.results, splitting);
  split_region(module, function.body, splitting, nullptr);
}

}  // namespace canter
