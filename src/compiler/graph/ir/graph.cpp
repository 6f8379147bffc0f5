#include "compiler/graph/ir/graph.h"

#include <algorithm>
#include <unordered_set>

namespace canter {
namespace {

struct CaptureFinder {
  std::unordered_set<const Node*> inner;
  std::unordered_set<Value, ValueHash> seen;
  Values captured;

  void use(const Values& values) {
    for (Value value : values) {
      if (!inner.contains(value.node) && seen.insert(value).second) captured.push_back(value);
    }
  }

  void visit(const Region& region) {
    for (Value parameter : region.parameters) inner.insert(parameter.node);
    for (const Node* node : region.nodes) {
      use(node->operands);
      for (const Region& nested : node->regions) visit(nested);
      inner.insert(node);
    }
    use(region.results);
  }
};

}  // namespace

std::string to_string(const SourceLocation* location) {
  if (location == nullptr || (location->file.empty() && location->name.empty())) return "unknown location";
  if (location->file.empty()) return location->name;
  if (location->line == 0) return location->file;
  return fmt::format("{}:{}:{}", location->file, location->line, location->column);
}

Values Node::results() {
  Values values(types.size());
  for (int i = 0; i < std::ssize(values); ++i) values[i] = result(i);
  return values;
}

std::vector<Type> types_of(const Values& values) {
  std::vector<Type> types;
  types.reserve(values.size());
  for (Value value : values) types.push_back(value.type());
  return types;
}

Node* Module::new_node(Op op) {
  Node& node = nodes_.emplace_back();
  node.op = op;
  node.id = node_count() - 1;
  return &node;
}

const SourceLocation* Module::new_location(SourceLocation location) {
  return &locations_.emplace_back(std::move(location));
}

Function* Module::find_function(std::string_view function_name) {
  const auto found = std::ranges::find(functions, function_name, &Function::name);
  return found == functions.end() ? nullptr : &*found;
}

Op combiner_op(const Region& region) {
  if (region.parameters.size() != 2 || region.results.size() != 1) return Op::Parameter;
  const Node& node = *region.results[0].node;
  const Values swapped = {region.parameters[1], region.parameters[0]};
  if (node.operands != region.parameters && node.operands != swapped) return Op::Parameter;
  for (Op op : {Op::Add, Op::Multiply, Op::Maximum, Op::Minimum, Op::And, Op::Or, Op::Xor}) {
    if (node.op == op) return op;
  }
  return Op::Parameter;
}

bool only_reshapes(const Node& node) {
  if (node.op != Op::BroadcastInDim) return node.op == Op::Reshape || is_fence(node.op);
  return node.type().size() == node.operands[0].type().size() &&
         std::ranges::is_sorted(node.attributes.ints("broadcast_dimensions"));
}

void walk(const Region& region, const std::function<void(Node&)>& visit) {
  for (Node* node : region.nodes) {
    visit(*node);
    for (const Region& nested : node->regions) walk(nested, visit);
  }
}

bool has_side_effects(const Node& node) {
  if (node.op == Op::CustomCall) return node.attributes.flag("has_side_effect");
  if (node.op == Op::Send || node.op == Op::Recv || node.op == Op::Infeed || node.op == Op::Outfeed) return true;
  return std::ranges::any_of(node.regions, [](const Region& region) {
    return std::ranges::any_of(region.nodes, [](const Node* inner) { return has_side_effects(*inner); });
  });
}

Values captured_values(const Node& node) {
  CaptureFinder finder;
  for (const Region& region : node.regions) finder.visit(region);
  return std::move(finder.captured);
}

void fail_at(const Node& node, ErrorKind kind, const std::string& message) {
  fail(kind, "{}: {}: {}", to_string(node.location), info(node.op).name, message);
}

}  // namespace canter
