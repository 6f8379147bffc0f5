// A dot instruction multiplies several neighbours along K at once. A contraction that is to use one keeps its narrow
// operands, and any operand that a GEMM reads in place is laid out with those neighbours side by side.
#include "compiler/graph/optimize/dot_instructions.h"

#include <algorithm>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/frozen.h"
#include "compiler/graph/optimize/passes.h"
#include "compiler/kernel/index.h"
#include "compiler/kernel/kernel.h"

namespace canter {
namespace {

constexpr int64_t kLeastTerms = 16;       // In each sum.
constexpr int64_t kLeastFloatReuse = 16;  // Of each element, for pairs of floats to pay.
constexpr int64_t kWorthCopying = 64;     // Uses of each element.

bool is_contraction(const Node& node) { return node.op == Op::DotGeneral || node.op == Op::Convolution; }

bool holds_exactly(DType operand, DType dtype) {
  if (!is_integer(operand)) return dtype == operand;
  if (!is_integer(dtype) || (is_signed(dtype) && is_unsigned(operand))) return false;
  return bit_width(dtype) + (is_signed(dtype) == is_signed(operand) ? 0 : 1) <= bit_width(operand);
}

// Frameworks often widen the operands first.
Value before_widening(Value x, const DotInstruction& dot) {
  const bool is_widened = x.node->op == Op::Convert && x.dtype() == dot.accumulator;
  return is_widened ? x.node->operands[0] : x;
}

// The dimension of an operand whose neighbours share words.
int64_t word_dimension(const Node& node, size_t operand) {
  if (node.op == Op::Convolution)
    return node.attributes.integer(operand == 0 ? "input_feature_dimension" : "kernel_input_feature_dimension");
  return node.attributes.ints(operand == 0 ? "lhs_contracting_dimensions" : "rhs_contracting_dimensions").back();
}

// How many products each element of the larger operand takes part in.
int64_t reuse_of(const Node& node) {
  const Attributes& attributes = node.attributes;
  const int64_t results = node.type().size();
  if (node.op == Op::Convolution) {
    const int64_t features = node.type().shape[attributes.integer("output_feature_dimension")];
    return std::min(features / attributes.integer("feature_group_count"), results / features);
  }
  const int64_t k = product(pick(node.operands[0].shape(), attributes.ints("lhs_contracting_dimensions")));
  return results / (std::max(node.operands[0].type().size(), node.operands[1].type().size()) / k);
}

int64_t terms_of(const Node& node) {
  const Type& rhs = node.operands[1].type();
  if (node.op == Op::DotGeneral) return product(pick(rhs.shape, node.attributes.ints("rhs_contracting_dimensions")));
  return rhs.size() / rhs.shape[node.attributes.integer("kernel_output_feature_dimension")];
}

bool is_worthwhile(const DotInstruction& dot, const Node& node) {
  const bool convolves = node.op == Op::Convolution;
  if (convolves && node.attributes.integer("batch_group_count") > 1) return false;
  const bool is_grouped = convolves && node.attributes.integer("feature_group_count") > 1;
  if (reuse_of(node) <= kernel::kUnrolledPoints) return false;
  if (dot.k == kWholeTiles) return !is_grouped;
  if (bit_width(dot.lhs) < 8 || terms_of(node) < kLeastTerms) return false;
  if (is_float(dot.lhs) && reuse_of(node) < kLeastFloatReuse) return false;
  // Zeros fill the last instruction up. They must be the lesser part, and cannot come between groups.
  const int64_t neighbours = node.operands[1].shape()[word_dimension(node, 1)];
  return is_grouped ? neighbours % dot.k == 0 : 2 * neighbours > kernel::round_up(neighbours, dot.k);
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
  if (may_round_to(dot, node, target)) return true;
  if (!holds_exactly(dot.lhs, before_widening(node.operands[0], dot).dtype())) return false;
  if (!holds_exactly(dot.rhs, before_widening(node.operands[1], dot).dtype())) return false;
  if (!is_float(result) || dot.k == kWholeTiles) return true;
  // The instruction takes subnormal numbers for zeros. Quantised weights are faster still in the int8 schedule.
  return has_default_precision(node) &&
         !(target.int8_activations && std::ranges::any_of(node.operands, is_dequantised));
}

// x[..., k, ...] becomes x[..., k / count, ..., k % count], filled up with zeros.
Value with_neighbours_last(Builder& builder, Value x, int64_t dimension, int64_t count) {
  const Value runs = cut(builder, x, dimension, count, builder.splat({x.dtype(), {}}, 0));
  return builder.transpose(runs, concatenated(other_dimensions(runs.type().rank(), {dimension + 1}), {dimension + 1}));
}

// The value in row-major order, with no copy if it is so already.
Value in_memory(Builder& builder, Value x) {
  const Node* source = x.node;
  while (only_reshapes(*source)) source = source->operands[0].node;
  return source->op == Op::Materialize || source->op == Op::Parameter ? x : materialize(builder, x);
}

// How many neighbours the contraction's instruction takes.
int64_t neighbours_in(const Node& node, const Target& target) {
  for (const DotInstruction& dot : dots_for(node, target)) {
    if (dot.lhs == node.operands[0].dtype() && dot.rhs == node.operands[1].dtype()) return dot.k;
  }
  return 32 / bit_width(node.operands[0].dtype());
}

void append(Attributes& attributes, const char* name, const Ints& more) {
  attributes.set(name, concatenated(attributes.ints(name), more));
}

// The neighbours are one more dimension to contract. The larger operand can be packed, which makes words of any layout.
// But activations on the left are better read in place.
Value dot_of_words(Builder& builder, const Node& node, Values operands, bool has_activations_first) {
  Attributes attributes = node.attributes;
  append(attributes, "lhs_contracting_dimensions", {node.operands[0].type().rank()});
  append(attributes, "rhs_contracting_dimensions", {node.operands[1].type().rank()});
  const size_t smaller = operands[0].type().size() > operands[1].type().size() ? 1 : 0;
  operands[smaller] = in_memory(builder, operands[smaller]);
  if (smaller == 1 && has_activations_first && reuse_of(node) >= kWorthCopying)
    operands[0] = in_memory(builder, operands[0]);
  return builder.op(Op::DotGeneral, operands, node.type(), attributes);
}

// The neighbours are one more spatial dimension, which the window covers whole. Either operand may be read in place.
Value convolution_of_words(Builder& builder, const Node& node, const Values& operands) {
  Attributes attributes = node.attributes;
  for (const char* name : {"input_spatial_dimensions", "kernel_spatial_dimensions", "output_spatial_dimensions"})
    append(attributes, name, {node.type().rank()});
  for (const char* name : {"window_strides", "lhs_dilation", "rhs_dilation"}) append(attributes, name, {1});
  append(attributes, "window_reversal", {0});
  append(attributes, "padding", {0, 0});
  const Values stored = {in_memory(builder, operands[0]), in_memory(builder, operands[1])};
  const Type type = node.type().with_shape(concatenated(node.type().shape, {1}));
  return builder.reshape(builder.op(Op::Convolution, stored, type, attributes), node.type().shape);
}

}  // namespace

std::vector<DotInstruction> dots_for(const Node& contraction, const Target& target) {
  std::vector<DotInstruction> dots = target.dots;
  std::erase_if(dots, [&](const DotInstruction& dot) { return !is_worthwhile(dot, contraction); });
  std::ranges::sort(dots, std::greater(), &DotInstruction::k);
  return dots;
}

std::optional<Values> with_dot_instruction(Builder& builder, const Node& contraction, const Target& target) {
  const std::vector<DotInstruction> dots = dots_for(contraction, target);
  const auto dot = std::ranges::find_if(dots, [&](const auto& it) { return suits(it, contraction, target); });
  if (dot == dots.end()) return std::nullopt;
  const Values operands = {builder.convert(before_widening(contraction.operands[0], *dot), dot->lhs),
                           builder.convert(before_widening(contraction.operands[1], *dot), dot->rhs)};
  const Type& type = contraction.type();
  const Value sums = builder.op(contraction.op, operands, {dot->accumulator, type.shape}, contraction.attributes);
  return Values{builder.convert(sums, type.dtype)};
}

void lay_out_words(Module& module, const Target& target) {
  if (std::ranges::count(target.dots, kWholeTiles, &DotInstruction::k) == std::ssize(target.dots)) return;
  const FrozenValues frozen(module);
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (!is_contraction(node) || !has_narrow_operands(node)) return std::nullopt;
    const int64_t count = neighbours_in(node, target);
    const Values operands = {with_neighbours_last(builder, node.operands[0], word_dimension(node, 0), count),
                             with_neighbours_last(builder, node.operands[1], word_dimension(node, 1), count)};
    if (node.op == Op::Convolution) return Values{convolution_of_words(builder, node, operands)};
    const bool has_activations_first = is_integer(node.type().dtype) || frozen.contains(node.operands[1]);
    return Values{dot_of_words(builder, node, operands, has_activations_first)};
  });
}

}  // namespace canter
