// The ops that are forms of gather and broadcast_in_dim.
#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/legalize/decompose/decompose.h"

namespace canter {

Value decompose_index_select(Builder& builder, const Node& node) {
  const Type& source = node.operands[0].type();
  const int64_t index_rank = node.operands[1].type().rank();
  const int64_t dimension = wrapped(node.attributes.integer("dim"), source.rank());
  const int64_t batches = wrapped(node.attributes.integer("batch_dims"), index_rank);
  Ints sizes = source.shape;
  Ints offsets;
  for (int64_t i = 0; i < source.rank(); ++i) {
    if (i < batches || i == dimension) {
      sizes[i] = std::min<int64_t>(sizes[i], 1);
    } else {
      offsets.push_back(i < dimension ? i : i - 1 + index_rank - batches);
    }
  }
  return builder.op(Op::Gather, node.operands, node.type(),
                    {{"offset_dims", offsets},
                     {"collapsed_slice_dims", Ints{dimension}},
                     {"operand_batching_dims", sequence(batches)},
                     {"start_indices_batching_dims", sequence(batches)},
                     {"start_index_map", Ints{dimension}},
                     {"index_vector_dim", index_rank},
                     {"slice_sizes", sizes}});
}

Value decompose_broadcasting(Builder& builder, const Node& node) {
  const Op op = find_op(node.attributes.text("op")).value_or(Op::Parameter);
  Values operands;
  for (Value operand : node.operands) {
    operands.push_back(builder.broadcast(operand, node.type().shape,
                                         broadcast_placement(node, operand.type().rank(), node.type().rank())));
  }
  if (op != Op::Compare) return builder.op(op, std::move(operands), node.type());
  const Value result = builder.compare(node.attributes.text("comparison_direction").c_str(), operands[0], operands[1]);
  if (const Attribute* type = node.attributes.find("compare_type");
      type != nullptr && *type == Attribute("TOTALORDER")) {
    result.node->attributes.set("compare_type", *type);
  }
  return result;
}

}  // namespace canter
