#include <cmath>

#include "compiler/graph/legalize/expr.h"
#include "compiler/graph/legalize/passes.h"

namespace canter {
namespace {

using expr::Expr;

// Between a type and the unsigned integer that holds its bits. Bool and 6-bit floats have none of their own width.
DType carrier(DType dtype) { return dtype == DType::Bool ? DType::U8 : unsigned_type(bit_width(dtype)); }

Expr to_bits(Expr x) { return x.dtype() == DType::Bool ? x.to(DType::U8) : x.bitcast(carrier(x.dtype())); }

Value from_bits(Expr bits, DType dtype) {
  return (dtype == DType::Bool ? (bits & 1) != 0 : bits.to(carrier(dtype)).bitcast(dtype)).value();
}

// The pieces of a wide element lie along the last dimension, low bits first.
Value split_bits(Builder& builder, Value x, const Type& type) {
  const Expr bits = to_bits({builder, x});
  const Expr wide(builder, builder.broadcast(bits.value(), type.shape, sequence(type.rank() - 1)));
  const Expr position(builder, builder.iota(wide.value().type(), type.rank() - 1));
  return from_bits(wide >> position * bit_width(type.dtype), type.dtype);
}

Value join_bits(Builder& builder, Value x, const Type& type) {
  const Value pieces = to_bits({builder, x}).to(carrier(type.dtype)).value();
  const auto piece = [&](int64_t i) {
    return Expr(builder, builder.reshape(builder.slice_along(pieces, type.rank(), i, i + 1), type.shape));
  };
  Expr bits = piece(0);
  for (int i = 1; i < x.shape().back(); ++i) bits = bits | piece(i) << i * bit_width(x.dtype());
  return from_bits(bits, type.dtype);
}

}  // namespace

void normalize_elementwise(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op == Op::Select && node.operands[0].shape().empty()) {
      node.operands[0] = builder.broadcast(node.operands[0], node.type().shape, {});
    }
    if (node.op == Op::ReducePrecision && node.attributes.integer("mantissa_bits") == 0) {
      const Expr x(builder, node.operands[0]);
      node.operands[0] = select(is_nan(x), HUGE_VAL, x).value();  // A format without a mantissa has no NaN.
    }
    if (node.op != Op::BitcastConvert) return std::nullopt;
    const Value x = node.operands[0];
    if (x.type().rank() < node.type().rank()) return Values{split_bits(builder, x, node.type())};
    if (x.type().rank() > node.type().rank()) return Values{join_bits(builder, x, node.type())};
    return std::nullopt;
  });
}

}  // namespace canter
