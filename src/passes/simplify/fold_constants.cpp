#include "passes/simplify/rules.h"

namespace canter {
namespace {

void become_constant(Node& node, Literal value) {
  node.op = Op::Constant;
  node.operands.clear();
  node.regions.clear();
  node.attributes = {};
  node.attributes.set("value", std::move(value));
}

}  // namespace

void fold_constants(Node& node) {
  const Literal* first = constant_of(node.operands[0]);
  if (first == nullptr) return;
  const bool reads_first_only =
      info(node.op).kind == OpKind::View || node.op == Op::DynamicSlice || node.op == Op::Gather;
  if (node.op == Op::Reshape || (reads_first_only && first->is_splat()))
    become_constant(node, first->with_type(node.type()));
}

}  // namespace canter
