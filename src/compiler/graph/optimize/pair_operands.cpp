#include <algorithm>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

constexpr int64_t kLeastReuse = 16;  // Of each element, for pairing to pay.

bool fits_16_bits(DType dtype) { return is_integer(dtype) && bit_width(dtype) <= (is_signed(dtype) ? 16 : 8); }
bool is_bfloat(DType dtype) { return dtype == DType::BF16; }

// What sums the products, and which operands may be paired for it.
struct Pairing {
  DType word;
  bool (*accepts)(DType);
};

// Frameworks often widen the operands first.
Value before_widening(Value x, const Pairing& pairing) {
  const bool widened =
      x.node->op == Op::Convert && x.dtype() == pairing.word && pairing.accepts(x.node->operands[0].dtype());
  return widened ? x.node->operands[0] : x;
}

// Each element of the first half of `dimension` shares a word with its counterpart in the second half.
Value pair_up(Builder& builder, Value x, int64_t dimension, DType word) {
  if (is_float(word)) x = builder.bitcast(x, DType::U16);
  const int64_t half = (x.shape()[dimension] + 1) / 2;
  Ints high(x.shape().size(), 0);
  high[dimension] = x.shape()[dimension] % 2;
  x = builder.pad(x, builder.splat({x.dtype(), {}}, 0), Ints(high.size(), 0), high);
  Value low = builder.convert(builder.slice_along(x, dimension, 0, half), DType::I32);
  if (is_signed(x.dtype())) low = builder.binary(Op::And, low, builder.splat(low.type(), 0xFFFF));
  const Value top = builder.convert(builder.slice_along(x, dimension, half, 2 * half), DType::I32);
  const Value both = builder.binary(Op::Or, low, builder.binary(Op::ShiftLeft, top, builder.splat(low.type(), 16)));
  return builder.bitcast(both, word);
}

// A dimension of each operand that the sum runs along, if each element meets enough others.
std::optional<std::pair<int64_t, int64_t>> dimensions_to_pair(const Node& node) {
  const Attributes& attributes = node.attributes;
  const int64_t results = node.type().size();
  if (node.op == Op::Convolution) {
    const int64_t features = node.type().shape[attributes.integer("output_feature_dimension")];
    const bool grouped = attributes.integer("feature_group_count") * attributes.integer("batch_group_count") > 1;
    if (grouped || std::min(features, results / features) < kLeastReuse) return std::nullopt;
    return std::pair(attributes.integer("input_feature_dimension"),
                     attributes.integer("kernel_input_feature_dimension"));
  }
  const Ints& summed = attributes.ints("lhs_contracting_dimensions");
  const int64_t points = product(pick(node.operands[0].shape(), summed));
  const int64_t larger = std::max(node.operands[0].type().size(), node.operands[1].type().size());
  if (summed.empty() || results / kLeastReuse < larger / points) return std::nullopt;
  return std::pair(summed.back(), attributes.ints("rhs_contracting_dimensions").back());
}

std::optional<Values> with_pairs(Builder& builder, const Node& node, const Pairing& pairing) {
  const Value lhs = before_widening(node.operands[0], pairing);
  const Value rhs = before_widening(node.operands[1], pairing);
  if (!pairing.accepts(lhs.dtype()) || !pairing.accepts(rhs.dtype())) return std::nullopt;
  const auto dimensions = dimensions_to_pair(node);
  if (!dimensions || lhs.shape()[dimensions->first] < kLeastReuse) return std::nullopt;

  Attributes attributes = node.attributes;
  attributes.set("pairs", true);
  const Values operands = {pair_up(builder, lhs, dimensions->first, pairing.word),
                           pair_up(builder, rhs, dimensions->second, pairing.word)};
  const Value sums = builder.op(node.op, operands, {pairing.word, node.type().shape}, attributes);
  return Values{builder.convert(sums, node.type().dtype)};
}

bool contracts_in_a_word(const Node& node) {
  return (node.op == Op::DotGeneral || node.op == Op::Convolution) && bit_width(node.type().dtype) <= 32;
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

}  // namespace

void pair_integers(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (!contracts_in_a_word(node) || !is_integer(node.type().dtype)) return std::nullopt;
    return with_pairs(builder, node, {DType::I32, fits_16_bits});
  });
}

void pair_bfloats(Module& module, bool spare_dequantised) {
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (!contracts_in_a_word(node) || !is_float(node.type().dtype) || !has_default_precision(node)) return std::nullopt;
    if (spare_dequantised && std::ranges::any_of(node.operands, is_dequantised)) return std::nullopt;
    return with_pairs(builder, node, {DType::F32, is_bfloat});
  });
}

}  // namespace canter
