#include "compiler/graph/legalize/decompose/decompose.h"

#include "compiler/graph/legalize/passes.h"

namespace canter {
namespace {

Value clamp(Builder& builder, const Node& node) {
  const auto bound = [&](Value x) { return x.shape().empty() ? builder.broadcast(x, node.type().shape, {}) : x; };
  const Value raised = builder.binary(Op::Maximum, node.operands[1], bound(node.operands[0]));
  return builder.binary(Op::Minimum, raised, bound(node.operands[2]));
}

// The old broadcast op adds leading dimensions.
Value broadcast(Builder& builder, const Node& node) {
  Ints dimensions = sequence(node.operands[0].type().rank());
  for (int64_t& dimension : dimensions) dimension += std::ssize(node.attributes.ints("broadcast_sizes"));
  return builder.broadcast(node.operands[0], node.type().shape, std::move(dimensions));
}

Value constant_like(Builder& builder, const Node& node) {
  const Attribute& value = *node.attributes.find("value");
  if (const auto* literal = value.as<Literal>()) return builder.constant(literal->with_type(node.type()));
  if (const auto* integer = value.as<int64_t>()) return builder.constant(Literal::splat_bits(node.type(), *integer));
  return builder.splat(node.type(), value.as<bool>() != nullptr ? static_cast<double>(*value.as<bool>())
                                                                : node.attributes.real("value"));
}

// Each operand passes through a Barrier of its own that nothing merges, and that fusion stops at. What
// jax.checkpoint computes again is then not shared with the first computation, whose results would have to be kept.
Values barrier(Builder& builder, const Node& node) {
  Values results = node.operands;
  for (Value& x : results) {
    if (x.type().size() > 1) x = builder.op(Op::Barrier, {x}, x.type(), {{"id", int64_t{node.id}}});
  }
  return results;
}

std::optional<Values> decompose(Builder& builder, Node& node) {
  switch (node.op) {
    case Op::If:  // False picks branch 0.
      node.op = Op::Case;
      node.operands[0] = builder.convert(node.operands[0], DType::I32);
      std::swap(node.regions[0], node.regions[1]);
      return std::nullopt;
    case Op::Clamp: return Values{clamp(builder, node)};
    case Op::OptimizationBarrier: return barrier(builder, node);
    case Op::GetDimensionSize:
      return Values{builder.constant(
          Literal::splat_bits(node.type(), node.operands[0].shape()[node.attributes.integer("dimension")]))};
    case Op::PartitionId:
    case Op::ReplicaId: return Values{builder.splat(node.type(), 0)};
    case Op::Broadcast: return Values{broadcast(builder, node)};
    case Op::ConstantLike: return Values{constant_like(builder, node)};
    case Op::BatchNormGrad:
    case Op::BatchNormInference:
    case Op::BatchNormTraining: return decompose_batch_norm(builder, node);
    case Op::AllGather:
    case Op::AllReduce:
    case Op::AllToAll:
    case Op::CollectiveBroadcast:
    case Op::CollectivePermute:
    case Op::CollectiveReduce:
    case Op::CrossReplicaSum:
    case Op::ReduceScatter: return decompose_collective(builder, node);
    case Op::RngBitGenerator: return decompose_rng_bit_generator(builder, node);
    case Op::Rng: return Values{decompose_rng(builder, node)};
    case Op::Map: return Values{decompose_map(builder, node)};
    case Op::ChloScan: return decompose_scan(builder, node);
    case Op::Dot: return Values{decompose_dot(builder, node)};
    case Op::Einsum:
    case Op::UnaryEinsum: return Values{decompose_einsum(builder, node)};
    case Op::RaggedDot: return Values{decompose_ragged_dot(builder, node)};
    case Op::TorchIndexSelect: return Values{decompose_index_select(builder, node)};
    case Op::Broadcasting: return Values{decompose_broadcasting(builder, node)};
    default: return std::nullopt;
  }
}

}  // namespace

void decompose_ops(Module& module) {
  number_trips_for_rng(module);
  rewrite(module, decompose);
}

}  // namespace canter
