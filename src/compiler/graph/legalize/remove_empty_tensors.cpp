#include <algorithm>

#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/legalize/signature.h"

namespace canter {
namespace {

bool is_empty(const Type& type) { return std::ranges::find(type.shape, 0) != type.shape.end(); }

Values zeros(Builder& builder, const Node& node) {
  Values values;
  for (const Type& type : node.types) values.push_back(builder.constant(Literal::splat_bits(type, 0)));
  return values;
}

// Each result filled with one of the node's last operands, which are scalars.
Values filled_from_last_operands(Builder& builder, const Node& node) {
  Values values(node.operands.end() - std::ssize(node.types), node.operands.end());
  for (Value& value : values) value = builder.broadcast(value, node.type().shape, {});
  return values;
}

// An index vector with no elements starts every window at zero. Gives it one element that says the same.
void index_from_zero(Builder& builder, Node& node, size_t indices, const char* map, const char* batching) {
  Ints shape = node.operands[indices].shape();
  shape[node.attributes.integer("index_vector_dim")] = 1;
  node.operands[indices] = builder.splat(Type(DType::I32, std::move(shape)), 0);
  const Ints& taken = node.attributes.ints(batching);
  int64_t dimension = 0;
  while (std::ranges::find(taken, dimension) != taken.end()) ++dimension;
  node.attributes.set(map, Ints{dimension});
}

// The same where the operands have no dimension left to index: they get one more, of size 1.
Values index_new_dimension(Builder& builder, Node& node, size_t inputs, const char* dropped_dimensions) {
  Ints shape = node.operands[0].shape();
  Ints dropped = node.attributes.ints(dropped_dimensions);
  dropped.push_back(std::ssize(shape));
  node.attributes.set(dropped_dimensions, std::move(dropped));
  shape.push_back(1);
  for (size_t i = 0; i < inputs; ++i) node.operands[i] = builder.reshape(node.operands[i], shape);
  std::vector<Type> types = node.types;
  if (node.op == Op::Gather) {
    Ints sizes = node.attributes.ints("slice_sizes");
    sizes.push_back(1);
    node.attributes.set("slice_sizes", std::move(sizes));
  } else {
    for (Type& type : types) type.shape = shape;
  }
  Values results = builder.node(node.op, node.operands, types, node.attributes, std::move(node.regions))->results();
  for (size_t i = 0; i < results.size(); ++i) results[i] = builder.reshape(results[i], node.types[i].shape);
  return results;
}

std::optional<Values> without_empty_indices(Builder& builder, Node& node) {
  const bool gather = node.op == Op::Gather;
  const size_t inputs = gather ? 1 : node.types.size();
  const char* batching = gather ? "operand_batching_dims" : "input_batching_dims";
  index_from_zero(builder, node, inputs, gather ? "start_index_map" : "scatter_dims_to_operand_dims", batching);
  if (node.attributes.ints(batching).size() < node.operands[0].shape().size()) return std::nullopt;
  return index_new_dimension(builder, node, inputs, gather ? "collapsed_slice_dims" : "inserted_window_dims");
}

std::optional<Values> without_empty_tensors(Builder& builder, Node& node) {
  if (node.op == Op::Constant || node.op == Op::While || node.op == Op::Case || node.op == Op::CustomCall ||
      !is_core(node.op) || !touches(node, is_empty)) {
    return std::nullopt;
  }
  if (is_empty(node.type())) return zeros(builder, node);
  switch (node.op) {
    case Op::Concatenate:
      std::erase_if(node.operands, [](Value part) { return is_empty(part.type()); });
      return Values{builder.concatenate(node.operands, node.attributes.integer("dimension"))};
    case Op::Pad:
    case Op::Reduce:
    case Op::ReduceWindow:
    case Op::SelectAndScatter: return filled_from_last_operands(builder, node);
    case Op::DynamicUpdateSlice: return Values{node.operands[0]};
    case Op::Gather:
      return is_empty(node.operands[0].type()) ? zeros(builder, node) : without_empty_indices(builder, node);
    case Op::Scatter:
      if (!is_empty(node.operands.back().type())) return without_empty_indices(builder, node);
      return Values(node.operands.begin(), node.operands.begin() + std::ssize(node.types));
    default: return zeros(builder, node);  // A sum of no products.
  }
}

}  // namespace

void remove_empty_tensors(Module& module) {
  retype(module.functions[0].body, [](Type& type) {
    if (type.dtype == DType::Token) type = Type(DType::Bool, {0});
  });
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op == Op::AfterAll || node.op == Op::CreateToken) return zeros(builder, node);
    return without_empty_tensors(builder, node);
  });
}

}  // namespace canter
