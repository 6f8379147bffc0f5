// An op on quantised tensors means: dequantise, apply it to floats, quantise. Ops that only move elements move the
// stored integers.
#include <algorithm>

#include "compiler/graph/legalize/expr.h"
#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/legalize/signature.h"

namespace canter {
namespace {

using expr::Expr;

bool is_quantized(const Type& type) { return type.quantization != nullptr; }

// The scales or zero points of `type`, as a float tensor of its shape.
template <typename Number>
Expr parameter(Builder& builder, const Type& type, const std::vector<Number>& values, DType dtype) {
  const int64_t axis = type.quantization->axis;
  if (axis < 0) return {builder, builder.splat(Type(dtype, type.shape), static_cast<double>(values[0]))};
  std::vector<std::byte> bytes;
  for (Number value : values) append_element(bytes, dtype, encode_float(dtype, static_cast<double>(value)));
  const Value list = builder.constant(Literal(Type(dtype, {std::ssize(values)}), std::move(bytes)));
  return {builder, builder.broadcast(list, type.shape, {axis})};
}

// Narrow floats cannot hold every stored integer.
DType working_type(const Quantization& q) { return q.expressed == DType::F64 ? DType::F64 : DType::F32; }

Value dequantize(Builder& builder, Value x) {
  if (!is_quantized(x.type())) return x;
  const Quantization& q = *x.type().quantization;
  const DType work = working_type(q);
  const Expr offset = Expr(builder, x).to(work) - parameter(builder, x.type(), q.zero_points, work);
  return (offset * parameter(builder, x.type(), q.scales, work)).to(q.expressed).value();
}

Value quantize(Builder& builder, Value x, const Type& type) {
  if (!is_quantized(type)) return x;
  const Quantization& q = *type.quantization;
  const DType work = working_type(q);
  const Expr scaled = Expr(builder, x).to(work) / parameter(builder, type, q.scales, work) +
                      parameter(builder, type, q.zero_points, work);
  const Expr clamped = min(max(scaled, static_cast<double>(q.storage_min)), static_cast<double>(q.storage_max));
  return builder.op(Op::Convert, {apply(Op::RoundNearestEven, clamped).value()}, type);
}

bool computes_on_values(const Node& node) {
  switch (node.op) {
    case Op::BitcastConvert: return false;
    case Op::BatchNormGrad:
    case Op::BatchNormInference:
    case Op::BatchNormTraining:
    case Op::Cholesky:
    case Op::Clamp:
    case Op::Convolution:
    case Op::Dot:
    case Op::DotGeneral:
    case Op::Iota:
    case Op::TriangularSolve: return true;
    case Op::Concatenate:
    case Op::Pad:
    case Op::DynamicUpdateSlice:
      return std::ranges::any_of(node.operands, [&](Value operand) {
        return is_quantized(operand.type()) && node.type().quantization->axis < 0 &&
               *operand.type().quantization != *node.type().quantization;
      });
    default: return info(node.op).kind == OpKind::Elementwise;
  }
}

Values through_floats(Builder& builder, const Node& node) {
  Values values;
  for (Value operand : node.operands) values.push_back(dequantize(builder, operand));
  if (node.op != Op::UniformQuantize && node.op != Op::UniformDequantize) {
    std::vector<Type> types = node.types;
    for (Type& type : types) {
      if (is_quantized(type)) type = Type(type.quantization->expressed, type.shape);
    }
    values = builder.node(node.op, std::move(values), std::move(types), node.attributes)->results();
  }
  for (size_t i = 0; i < values.size(); ++i) values[i] = quantize(builder, values[i], node.types[i]);
  return values;
}

void keep_storage(const Region& body) {
  retype(body, [](Type& type) { type.quantization = nullptr; });
  walk(body, [](Node& node) {
    if (node.op == Op::Constant) node.attributes.set("value", node.attributes.literal("value").with_type(node.type()));
  });
}

}  // namespace

void lower_quantized(Module& module) {
  Region& body = module.functions[0].body;
  bool found = std::ranges::any_of(body.parameters, [](Value value) { return is_quantized(value.type()); });
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (!touches(node, is_quantized)) return std::nullopt;
    found = true;
    if (!computes_on_values(node)) return std::nullopt;
    return through_floats(builder, node);
  });
  if (found) keep_storage(body);
}

}  // namespace canter
