// A dot instruction multiplies two neighbours along K at once. A contraction that is to use one keeps its narrow
// operands, and any operand that a GEMM reads in place is laid out with those neighbours side by side.
#include "compiler/graph/optimize/dot_instructions.h"

#include <algorithm>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/passes.h"
#include "compiler/kernel/kernel.h"

namespace canter {
namespace {

constexpr int64_t kLeastReuse = 16;  // Of each element, for pairing to pay.

bool is_contraction(const Node& node) { return node.op == Op::DotGeneral || node.op == Op::Convolution; }

bool holds_exactly(DType operand, DType dtype) {
  if (!is_integer(operand)) return dtype == operand;
  return is_integer(dtype) && bit_width(dtype) + (is_signed(dtype) ? 0 : 1) <= bit_width(operand);
}

// Frameworks often widen the operands first.
Value before_widening(Value x, const DotInstruction& dot) {
  const bool is_widened = x.node->op == Op::Convert && x.dtype() == dot.accumulator;
  return is_widened ? x.node->operands[0] : x;
}

// The dimension of an operand whose neighbours are paired.
int64_t paired_dimension(const Node& node, size_t operand) {
  if (node.op == Op::Convolution)
    return node.attributes.integer(operand == 0 ? "input_feature_dimension" : "kernel_input_feature_dimension");
  return node.attributes.ints(operand == 0 ? "lhs_contracting_dimensions" : "rhs_contracting_dimensions").back();
}

// How many products each element of the larger operand takes part in, or 0 for a grouped convolution.
int64_t reuse_of(const Node& node) {
  const Attributes& attributes = node.attributes;
  const int64_t results = node.type().size();
  if (node.op == Op::Convolution) {
    const int64_t features = node.type().shape[attributes.integer("output_feature_dimension")];
    const bool grouped = attributes.integer("feature_group_count") * attributes.integer("batch_group_count") > 1;
    return grouped ? 0 : std::min(features, results / features);
  }
  const int64_t k = product(pick(node.operands[0].shape(), attributes.ints("lhs_contracting_dimensions")));
  return results / (std::max(node.operands[0].type().size(), node.operands[1].type().size()) / k);
}

bool is_worthwhile(const DotInstruction& dot, const Node& node) {
  if (dot.k == kWholeTiles) return reuse_of(node) > kernel::kUnrolledPoints;
  if (node.op == Op::DotGeneral && node.attributes.ints("lhs_contracting_dimensions").empty()) return false;
  return node.operands[0].shape()[paired_dimension(node, 0)] >= kLeastReuse && reuse_of(node) >= kLeastReuse;
}

bool has_default_precision(const Node& node) {
  const Attribute* given = node.attributes.find("precision_config");
  const auto* precisions = given != nullptr ? given->as<std::vector<Attribute>>() : nullptr;
  return precisions == nullptr || std::ranges::count(*precisions, Attribute("DEFAULT")) == std::ssize(*precisions);
}

// Whether a few views and elementwise ops make the value from integers, of which there is one for every few elements.
bool is_dequantised(Value x) {
  constexpr size_t kMostNodes = 32;
  Values sources = {x};
  for (size_t i = 0; i < std::min(sources.size(), kMostNodes); ++i) {
    const Node& node = *sources[i].node;
    if (is_integer(sources[i].dtype())) return true;
    const OpKind kind = info(node.op).kind;
    if (kind != OpKind::View && kind != OpKind::Elementwise && node.op != Op::Concatenate) continue;
    std::ranges::copy_if(node.operands, std::back_inserter(sources),
                         [&](Value operand) { return 8 * operand.type().size() >= x.type().size(); });
  }
  return false;
}

// Whether the user has let an f32 product round its operands to the instruction's type.
bool may_round_to(const DotInstruction& dot, const Node& node, const Target& target) {
  return target.half_products && dot.lhs == DType::F16 && node.type().dtype != DType::F64 &&
         has_default_precision(node) && node.attributes.find("algorithm") == nullptr;
}

bool suits(const DotInstruction& dot, const Node& node, const Target& target) {
  const DType result = node.type().dtype;
  const bool is_same_kind = is_float(dot.accumulator) ? is_float(result) : is_integer(result);
  if (!is_same_kind || bit_width(result) > bit_width(dot.accumulator)) return false;
  if (dot.k != 2 && dot.k != kWholeTiles) return false;
  if (may_round_to(dot, node, target)) return true;
  if (!holds_exactly(dot.lhs, before_widening(node.operands[0], dot).dtype())) return false;
  if (!holds_exactly(dot.rhs, before_widening(node.operands[1], dot).dtype())) return false;
  if (!is_float(result) || dot.k == kWholeTiles) return true;
  // The instruction takes subnormal numbers for zeros. Quantised weights are faster still in the int8 schedule.
  return has_default_precision(node) &&
         !(target.int8_activations && std::ranges::any_of(node.operands, is_dequantised));
}

// x[..., k, ...] becomes x[..., k / 2, ..., k % 2], with a zero after an odd number.
Value with_pairs_last(Builder& builder, Value x, int64_t dimension) {
  const Value pairs = cut(builder, x, dimension, 2, builder.splat({x.dtype(), {}}, 0));
  return builder.transpose(pairs,
                           concatenated(other_dimensions(pairs.type().rank(), {dimension + 1}), {dimension + 1}));
}

void append(Attributes& attributes, const char* name, const Ints& more) {
  attributes.set(name, concatenated(attributes.ints(name), more));
}

// The pair is one more dimension to contract. The larger operand is packed, which pairs it in any layout.
Value paired_dot(Builder& builder, const Node& node, Values operands) {
  Attributes attributes = node.attributes;
  append(attributes, "lhs_contracting_dimensions", {node.operands[0].type().rank()});
  append(attributes, "rhs_contracting_dimensions", {node.operands[1].type().rank()});
  Value& smaller = operands[operands[0].type().size() > operands[1].type().size() ? 1 : 0];
  smaller = materialize(builder, smaller);
  return builder.op(Op::DotGeneral, operands, node.type(), attributes);
}

// The pair is one more spatial dimension, which the window covers whole. Either operand may be read in place.
Value paired_convolution(Builder& builder, const Node& node, const Values& operands) {
  Attributes attributes = node.attributes;
  for (const char* name : {"input_spatial_dimensions", "kernel_spatial_dimensions", "output_spatial_dimensions"})
    append(attributes, name, {node.type().rank()});
  for (const char* name : {"window_strides", "lhs_dilation", "rhs_dilation"}) append(attributes, name, {1});
  append(attributes, "window_reversal", {0});
  append(attributes, "padding", {0, 0});
  const Values in_memory = {materialize(builder, operands[0]), materialize(builder, operands[1])};
  const Type type = node.type().with_shape(concatenated(node.type().shape, {1}));
  return builder.reshape(builder.op(Op::Convolution, in_memory, type, attributes), node.type().shape);
}

}  // namespace

std::optional<Values> with_dot_instruction(Builder& builder, const Node& contraction, const Target& target) {
  const auto dot = std::ranges::find_if(target.dots, [&](const auto& it) { return suits(it, contraction, target); });
  if (dot == target.dots.end() || !is_worthwhile(*dot, contraction)) return std::nullopt;
  const Values operands = {builder.convert(before_widening(contraction.operands[0], *dot), dot->lhs),
                           builder.convert(before_widening(contraction.operands[1], *dot), dot->rhs)};
  const Type& type = contraction.type();
  const Value sums = builder.op(contraction.op, operands, {dot->accumulator, type.shape}, contraction.attributes);
  return Values{builder.convert(sums, type.dtype)};
}

void lay_out_pairs(Module& module, const Target& target) {
  if (std::ranges::count(target.dots, 2, &DotInstruction::k) == 0) return;
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (!is_contraction(node) || !has_narrow_operands(node)) return std::nullopt;
    const Values operands = {with_pairs_last(builder, node.operands[0], paired_dimension(node, 0)),
                             with_pairs_last(builder, node.operands[1], paired_dimension(node, 1))};
    if (node.op == Op::DotGeneral) return Values{paired_dot(builder, node, operands)};
    return Values{paired_convolution(builder, node, operands)};
  });
}

}  // namespace canter
