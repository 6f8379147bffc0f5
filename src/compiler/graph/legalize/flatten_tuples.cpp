#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/legalize/signature.h"

namespace canter {
namespace {

bool is_tuple(const Type& type) { return type.tuple != nullptr; }

std::vector<Type> leaf_types(const Type& type) {
  if (!type.tuple) return {type};
  std::vector<Type> leaves;
  for (const Type& member : *type.tuple) {
    for (Type& leaf : leaf_types(member)) leaves.push_back(std::move(leaf));
  }
  return leaves;
}

Values leaves(Builder& builder, Value whole) {
  if (!whole.type().tuple) return {whole};
  Values all;
  int64_t index = 0;
  for (const Type& type : *whole.type().tuple) {
    const Value member = builder.op(Op::GetTupleElement, {whole}, type, {{"index", index++}});
    for (Value leaf : leaves(builder, member)) all.push_back(leaf);
  }
  return all;
}

Value assemble(Builder& builder, const Type& type, const Value*& next) {
  if (!type.tuple) return *next++;
  Values members;
  for (const Type& member : *type.tuple) members.push_back(assemble(builder, member, next));
  return builder.op(Op::Tuple, std::move(members), type);
}

Value join(Builder& builder, const Type& type, const Values& parts) {
  const Value* next = parts.data();
  return assemble(builder, type, next);
}

constexpr Splitting kLeaves = {is_tuple, leaf_types, leaves, join};

}  // namespace

void flatten_tuples(Module& module) {
  split_signature(module, module.functions[0], kLeaves);
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    const bool takes_apart = node.op == Op::GetTupleElement || node.op == Op::AsyncDone;
    if (takes_apart || node.op == Op::Tuple || !touches(node, is_tuple)) return std::nullopt;
    return split_signature(builder, node, kLeaves);
  });
  // Every tuple now comes straight from a Tuple node.
  bool found = false;
  rewrite(module, [&](Builder&, Node& node) -> std::optional<Values> {
    found |= node.op == Op::Tuple;
    if (node.op != Op::GetTupleElement && node.op != Op::AsyncDone) return std::nullopt;
    const Node& tuple = *node.operands[0].node;
    if (tuple.op != Op::Tuple) fail_at(node, ErrorKind::Unsupported, "a custom call's computation cannot take a tuple");
    return node.op == Op::AsyncDone ? tuple.operands : Values{tuple.operands[node.attributes.integer("index")]};
  });
  if (found) remove_dead_nodes(module);
}

}  // namespace canter
