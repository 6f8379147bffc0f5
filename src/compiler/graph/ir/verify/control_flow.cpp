// Loops, branches, tuples, and the ops that pass their operands on.
#include "compiler/graph/ir/verify/rules.h"

namespace canter::rules {
namespace {

void check_parameters(const Node& node, const Region& region, const char* name) {
  require(node, compatible(types_of(region.parameters), types_of(node.operands)), "the {} must take {}, found {}", name,
          node.operands, region.parameters);
}

Types loop(const Node& node) {
  const Region& condition = node.regions[0];
  const Region& body = node.regions[1];
  Types carries = types_of(node.operands);
  check_parameters(node, condition, "condition");
  check_parameters(node, body, "body");
  require(node, types_of(condition.results) == Types{Type(DType::Bool, {})},
          "the condition must return a tensor<i1>, found {}", condition.results);
  require(node, compatible(types_of(body.results), carries), "the body must return {}, found {}", carries,
          body.results);
  return carries;
}

Types branches(const Node& node) {
  const Type selector(node.op == Op::If ? DType::Bool : DType::I32, {});
  require(node, node.operands[0].type() == selector, "it chooses by a {}, found {}", selector, node.operands[0]);
  require(node, !node.regions.empty(), "it needs at least one branch");
  Types results = types_of(node.regions[0].results);
  require(node, std::ranges::none_of(results, &Type::is_buffer), "a branch cannot return a buffer, found {}", results);
  for (const Region& branch : node.regions) {
    const Types own = types_of(branch.results);
    require(node, branch.parameters.empty(), "a branch takes no parameters, found {}", branch.parameters);
    require(node, compatible(own, results) && compatible(own, node.types), "each branch must return {}, found {}",
            node.types, own);
  }
  return results;
}

}  // namespace

Types control_flow(const Node& node) {
  switch (node.op) {
    case Op::While: return loop(node);
    case Op::Case:
    case Op::If: return branches(node);
    case Op::Tuple: return {tuple_type(types_of(node.operands))};
    case Op::GetTupleElement: {
      const Types& members = *node.operands[0].type().tuple;
      return {members[dimension(node, "index", std::ssize(members))]};
    }
    case Op::AsyncStart:
      check_parameters(node, node.regions[0], "region");
      return {tuple_type(types_of(node.regions[0].results))};
    case Op::AsyncDone:
      require(node, node.operands[0].type().tuple != nullptr, "it needs a future, found {}", node.operands[0]);
      return *node.operands[0].type().tuple;
    case Op::NamedComputation:
      check_parameters(node, node.regions[0], "region");
      return types_of(node.regions[0].results);
    case Op::ManualComputation: return node.types;  // Its region has the shapes of one device's shards.
    default: return types_of(node.operands);
  }
}

}  // namespace canter::rules
