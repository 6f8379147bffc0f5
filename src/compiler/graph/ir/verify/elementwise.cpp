#include "compiler/graph/ir/verify/rules.h"
#include "compiler/graph/ir/verify/verify.h"

namespace canter::rules {
namespace {

void require_same_elements(const Node& node, const Values& values) {
  for (Value value : values) {
    require(node, same_element(value.type(), values[0].type()), "the element types must be the same, found {}", values);
  }
}

// The shape of an op whose `bounds` are scalars or have the shape of its other operands.
Ints shape_with_scalars(const Node& node, Values full, const Values& bounds) {
  for (Value bound : bounds) {
    if (!bound.shape().empty()) full.push_back(bound);
  }
  return common_shape(node, full);
}

Type bitcast(const Node& node) {
  const Type& from = node.operands[0].type();
  const Type& to = node.type();
  require(node, is_complex(from.dtype) == is_complex(to.dtype), "it cannot turn {} into {}: only one is complex", from,
          to);
  const int narrow = std::min(bit_width(from.dtype), bit_width(to.dtype));
  const int wide = std::max(bit_width(from.dtype), bit_width(to.dtype));
  require(node, wide % narrow == 0 && (wide == narrow || wide != 6), "the widths of {} and {} do not divide", from, to);
  Ints shape = from.shape;
  if (bit_width(from.dtype) > narrow) shape.push_back(wide / narrow);
  if (bit_width(to.dtype) > narrow) {
    require(node, !shape.empty() && compatible(shape.back(), wide / narrow), "the last size of {} must be {}", from,
            wide / narrow);
    shape.pop_back();
  }
  return to.with_shape(std::move(shape));
}

void check_comparison(const Node& node) {
  choice(node, "comparison_direction", {"EQ", "NE", "LT", "LE", "GT", "GE"});
  choice(node, "compare_type", {"FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"});
}

void check_accuracy(const Node& node) {
  const Attribute* given = node.attributes.find("result_accuracy");
  const Attributes* accuracy = given != nullptr ? given->as<Attributes>() : nullptr;
  if (accuracy == nullptr) return;
  const Attribute* mode = accuracy->find("mode");
  const bool has_tolerance = mode != nullptr && *mode == Attribute("TOLERANCE");
  bool any = false;
  for (const auto& [name, value] : accuracy->entries()) {
    const double number = value.real().value_or(static_cast<double>(value.integer().value_or(0)));
    require(node, number >= 0, "the accuracy's {} must not be negative", name);
    any |= number > 0;
  }
  require(node, any == has_tolerance, "an accuracy has a tolerance above zero if and only if its mode is TOLERANCE");
}

void check_bounds(const Node& node) {
  for (Value operand : node.operands) {
    const Ints* bounds = operand.type().bounds.get();
    require(node, bounds == nullptr || within(node.type().shape, *bounds), "{} is past an operand's bounds",
            node.type());
  }
}

// The float type that a tensor stands for.
DType expressed(const Type& type) { return type.quantization ? type.quantization->expressed : type.dtype; }

void check_quantized_sum(const Node& node) {
  const auto axis = [](const Type& type) { return type.quantization ? type.quantization->axis : -1; };
  const int64_t lhs = axis(node.operands[0].type());
  const int64_t rhs = axis(node.operands[1].type());
  require(node, std::max(lhs, rhs) == axis(node.type()) && (lhs == rhs || std::min(lhs, rhs) < 0),
          "the quantised axes must agree, found {} -> {}", node.operands, node.type());
}

}  // namespace

Types elementwise(const Node& node) {
  const Values& operands = node.operands;
  const Type& x = operands.back().type();
  switch (node.op) {
    case Op::BitcastConvert: return {bitcast(node)};
    case Op::Select:
      require(node, operands[0].dtype() == DType::Bool, "the predicate must hold i1, found {}", operands[0]);
      require_same_elements(node, {operands[1], operands[2]});
      return {x.with_shape(shape_with_scalars(node, {operands[1], operands[2]}, {operands[0]}))};
    case Op::Clamp:
      require_same_elements(node, operands);
      return {x.with_shape(shape_with_scalars(node, {operands[1]}, {operands[0], operands[2]}))};
    default: break;
  }
  require_same_elements(node, operands);
  check_accuracy(node);
  check_bounds(node);
  Types result;
  Type& type = result.emplace_back(x.with_shape(common_shape(node, operands)));
  switch (node.op) {
    case Op::Add: check_quantized_sum(node); break;
    case Op::Convert: return {node.type().with_shape(type.shape)};
    case Op::Compare: check_comparison(node); [[fallthrough]];
    case Op::IsFinite:
    case Op::IsInf:
    case Op::IsNegInf:
    case Op::IsPosInf: return {Type(DType::Bool, type.shape)};
    case Op::Abs:
    case Op::Real:
    case Op::Imag: type.dtype = part_type(x.dtype); break;
    case Op::Complex:
      require(node, x.dtype == DType::F32 || x.dtype == DType::F64, "the parts must be f32 or f64, found {}", x);
      type.dtype = x.dtype == DType::F32 ? DType::C64 : DType::C128;
      break;
    case Op::ReducePrecision:
      for (const auto& [name, lowest] : {std::pair("exponent_bits", 1), std::pair("mantissa_bits", 0)}) {
        const int64_t bits = node.attributes.integer(name);
        require(node, bits >= lowest && bits <= INT32_MAX, "{} must be an i32 of at least {}, found {}", name, lowest,
                bits);
      }
      break;
    case Op::UniformDequantize: return {Type(expressed(x), type.shape)};
    case Op::UniformQuantize:
      require(node, node.type().quantization && expressed(node.type()) == expressed(x),
              "the result must be a quantised form of {}, found {}", x, node.type());
      return {node.type().with_shape(type.shape)};
    default: break;
  }
  return result;
}

Types broadcasting(const Node& node) {
  const std::optional<Op> op = find_op(node.attributes.text("op"));
  require(node, op && info(*op).kind == OpKind::Elementwise && info(*op).operands > 1, "{} cannot broadcast",
          node.attributes.text("op"));
  int64_t rank = 0;
  for (Value operand : node.operands) rank = std::max(rank, operand.type().rank());
  Ints shape(rank, 1);
  for (Value operand : node.operands) {
    const Ints placement = broadcast_placement(node, operand.type().rank(), rank);
    require(node, placement.size() == operand.shape().size(), "broadcast_dimensions {} do not fit {}", placement,
            operand);
    require_distinct(node, "broadcast_dimensions", placement, rank);
    for (size_t i = 0; i < placement.size(); ++i) {
      const int64_t size = operand.shape()[i];
      int64_t& known = shape[placement[i]];
      require(node, size == 1 || known == 1 || compatible(size, known), "the shapes do not broadcast: {}",
              node.operands);
      if (size != 1) known = known == 1 ? size : std::max(known, size);
    }
  }
  // The rest are the rules of the plain op, on operands of that shape.
  std::vector<Node> inputs(node.operands.size());
  Node plain{*op, node.id, {}, node.types, node.attributes, {}, node.location};
  for (size_t i = 0; i < inputs.size(); ++i) {
    require(node, !node.operands[i].type().quantization, "it is not defined for {}", node.operands[i]);
    inputs[i].types = {node.operands[i].type().with_shape(shape)};
    plain.operands.push_back(inputs[i].result());
  }
  plain.attributes.set("compare_type", "FLOAT");
  return check_node(plain);
}

}  // namespace canter::rules
