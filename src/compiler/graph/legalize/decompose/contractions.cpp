// The products that are forms of dot_general.
#include "compiler/graph/legalize/decompose/contractions.h"

#include <algorithm>

#include "compiler/graph/ir/einsum.h"
#include "compiler/graph/legalize/decompose/decompose.h"

namespace canter {
namespace {

Value zero_unless(Builder& builder, Value keep, Value x) { return builder.select(keep, x, builder.splat(x.type(), 0)); }

// Takes the diagonals of repeated labels, and sums over the labels that are not `needed`.
Value reduce_labels(Builder& builder, Value x, Ints& labels, const Ints& needed, DType dtype) {
  Ints summed;
  Ints kept;
  for (int64_t i = 0; i < std::ssize(labels); ++i) {
    const int64_t first = position(labels, labels[i]);
    if (first != i) {
      const Type index(DType::I64, x.shape());
      x = zero_unless(builder, builder.compare("EQ", builder.iota(index, first), builder.iota(index, i)), x);
    }
    if (first == i && contains(needed, labels[i])) {
      kept.push_back(labels[i]);
    } else {
      summed.push_back(i);
    }
  }
  labels = kept;
  return summed.empty() ? x
                        : builder.reduce(Op::Add, builder.convert(x, dtype), builder.splat(Type(dtype, {}), 0), summed);
}

}  // namespace

Value dot(Builder& builder, const Factor& lhs, const Factor& rhs, DType dtype) {
  const Ints shape = concatenated(pick(lhs.value.shape(), concatenated(lhs.batching, lhs.free())),
                                  pick(rhs.value.shape(), rhs.free()));
  const bool mixed = lhs.value.dtype() != rhs.value.dtype();
  return builder.op(
      Op::DotGeneral,
      {mixed ? builder.convert(lhs.value, dtype) : lhs.value, mixed ? builder.convert(rhs.value, dtype) : rhs.value},
      Type(dtype, shape),
      {{"lhs_batching_dimensions", lhs.batching},
       {"rhs_batching_dimensions", rhs.batching},
       {"lhs_contracting_dimensions", lhs.contracting},
       {"rhs_contracting_dimensions", rhs.contracting}});
}

Value decompose_dot(Builder& builder, const Node& node) {
  const Value lhs = node.operands[0];
  return dot(builder, {lhs, {}, {lhs.type().rank() - 1}}, {node.operands[1], {}, {0}}, node.type().dtype);
}

Value decompose_einsum(Builder& builder, const Node& node) {
  const DType dtype = node.type().dtype;
  auto [inputs, output] = parse_einsum(node);
  const bool unary = inputs.size() == 1;
  Value x =
      reduce_labels(builder, node.operands[0], inputs[0], unary ? output : concatenated(output, inputs[1]), dtype);
  Ints labels = inputs[0];
  if (!unary) {
    Factor lhs{x};
    Factor rhs{reduce_labels(builder, node.operands[1], inputs[1], concatenated(output, labels), dtype)};
    for (int64_t i = 0; i < std::ssize(labels); ++i) {
      if (!contains(inputs[1], labels[i])) continue;
      const auto role = contains(output, labels[i]) ? &Factor::batching : &Factor::contracting;
      (lhs.*role).push_back(i);
      (rhs.*role).push_back(position(inputs[1], labels[i]));
    }
    x = dot(builder, lhs, rhs, dtype);
    labels = concatenated(pick(labels, concatenated(lhs.batching, lhs.free())), pick(inputs[1], rhs.free()));
  }
  for (int64_t& label : output) label = position(labels, label);
  return builder.convert(builder.transpose(x, output), dtype);
}

}  // namespace canter
