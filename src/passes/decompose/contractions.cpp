// The products that are forms of dot_general.
#include <algorithm>

#include "ir/einsum.h"
#include "passes/decompose/decompose.h"
#include "passes/expr.h"

namespace canter {
namespace {

using expr::Expr;

struct Factor {
  Value value;
  Ints batching;
  Ints contracting;

  Ints free() const { return other_dimensions(value.type().rank(), concatenated(batching, contracting)); }
};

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

// `x` with a leading group dimension, and zero outside each group's stretch of the dimension `ragged`.
// The leading dimensions of `sizes` stand for the dimensions `outer` of `x`.
Value split_into_groups(Builder& builder, Value x, int64_t ragged, Value sizes, Ints outer) {
  sizes = builder.convert(sizes, DType::I64);
  const int64_t last = sizes.type().rank() - 1;
  const int64_t groups = sizes.shape().back();
  const Type square(DType::I64, concatenated(sizes.shape(), {groups}));
  const Value earlier = builder.compare("LT", builder.iota(square, last), builder.iota(square, last + 1));
  const Value terms = zero_unless(builder, earlier, builder.broadcast(sizes, square.shape, sequence(last + 1)));
  const Value starts = builder.reduce(Op::Add, terms, builder.splat(Type(DType::I64, {}), 0), {last});

  const Ints shape = concatenated({groups}, x.shape());
  outer.resize(last);
  const Ints placement = concatenated(shifted(outer, 1), {0});
  const Expr start(builder, builder.broadcast(starts, shape, placement));
  const Expr index(builder, builder.iota(Type(DType::I64, shape), ragged + 1));
  const Expr inside = (index >= start) & (index < start + Expr(builder, builder.broadcast(sizes, shape, placement)));
  return zero_unless(builder, inside.value(), builder.broadcast(x, shape, shifted(sequence(x.type().rank()), 1)));
}

}  // namespace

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

Value decompose_ragged_dot(Builder& builder, const Node& node) {
  const Attributes& attributes = node.attributes;
  const DType dtype = node.type().dtype;
  const Factor lhs{node.operands[0], attributes.ints("lhs_batching_dimensions"),
                   attributes.ints("lhs_contracting_dimensions")};
  Factor rhs{node.operands[1], attributes.ints("rhs_batching_dimensions"),
             attributes.ints("rhs_contracting_dimensions")};
  const int64_t ragged = attributes.ints("lhs_ragged_dimensions")[0];
  if (contains(lhs.batching, ragged)) return dot(builder, lhs, rhs, dtype);

  const bool contracts = contains(lhs.contracting, ragged);
  const Ints outer = concatenated(lhs.batching, contracts ? lhs.contracting : lhs.free());
  Factor grouped{split_into_groups(builder, lhs.value, ragged, node.operands[2], outer), shifted(lhs.batching, 1),
                 shifted(lhs.contracting, 1)};
  if (contracts) {  // One product for each group, with the groups first.
    const int64_t groups = std::ssize(lhs.batching);
    return builder.transpose(dot(builder, grouped, rhs, dtype),
                             concatenated({groups}, other_dimensions(node.type().rank(), {groups})));
  }
  grouped.contracting.push_back(0);
  rhs.contracting.push_back(attributes.ints("rhs_group_dimensions")[0]);
  return dot(builder, grouped, rhs, dtype);
}

}  // namespace canter
