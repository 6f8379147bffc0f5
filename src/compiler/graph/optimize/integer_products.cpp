// With codes a and b, zero points y and z, and K terms in each sum:
//
//   sum (a - y) (b - z) = sum a b - y sum b - z (sum a - K y)
//
// The first sum goes to a dot instruction. A zero point is subtracted from its codes instead where the differences fit
// the instruction's type, as they do in 16 bits. Codes of the wrong sign for it are moved by 128, with their zero
// point. Every step wraps alike in 32 bits, so the result is exact if it fits.
#include <algorithm>
#include <array>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/legalize/pipeline.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/dequantised.h"
#include "compiler/graph/optimize/dot_instructions.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

// How an operand's codes come to fit one of an instruction's types.
struct Fitting {
  DType dtype;
  bool subtracts_zero;
  double offset = 0;  // Otherwise this is added to the codes and to the zero point.
};

std::optional<Fitting> fit(const Dequantised& x, DType dtype) {
  if ((x.code_bounds - x.zero_bounds).fit(dtype)) return Fitting{dtype, true};
  for (double offset : {0, 128, -128}) {
    if ((x.code_bounds + Bounds{offset, offset}).fit(dtype)) return Fitting{dtype, false, offset};
  }
  return std::nullopt;
}

class IntegerProduct {
 public:
  IntegerProduct(Builder& builder, const Node& node, const std::array<Dequantised, 2>& operands)
      : builder_(builder), node_(node), attributes_(node.attributes), operands_(operands) {}

  // Whether the scales and zero points can leave the sums, and those then fit in 32 bits or may wrap.
  bool is_exact() const {
    for (size_t side : {0, 1}) {
      const Dequantised& x = operands_[side];
      if (!is_uniform_in_sums(x.zero, side) || (x.scale && !is_uniform_in_sums(x.scale, side))) return false;
    }
    return largest_sum() <= INT32_MAX || (is_integer(node_.type().dtype) && bit_width(node_.type().dtype) <= 32);
  }

  // Of the instructions that sum the most products at once, the one that needs the fewest corrections.
  std::optional<std::array<Fitting, 2>> choose_types(const Target& target) const {
    std::optional<std::array<Fitting, 2>> best;
    std::pair<int, int> best_merit;
    for (const DotInstruction& dot : dots_for(node_, target)) {
      if (dot.accumulator != DType::I32) continue;
      const std::optional<Fitting> lhs = fit(operands_[0], dot.lhs);
      const std::optional<Fitting> rhs = fit(operands_[1], dot.rhs);
      if (!lhs || !rhs || !can_pad(*lhs)) continue;
      const std::pair merit(dot.k, int{lhs->subtracts_zero} + int{rhs->subtracts_zero});
      if (!best || merit > best_merit) std::tie(best, best_merit) = std::pair(std::array{*lhs, *rhs}, merit);
    }
    return best;
  }

  Value build(const std::array<Fitting, 2>& fittings) {
    if (is_convolution() && has_headroom(fittings)) attributes_.set(kHasHeadroom, true);
    for (size_t side : {0, 1}) narrow(operands_[side], fittings[side]);
    const auto& [lhs, rhs] = operands_;
    if (lhs.zero && is_convolution()) pad_with_zero_point();
    Value sums = builder_.op(node_.op, {lhs.codes, rhs.codes}, {DType::I32, node_.type().shape}, attributes_);
    if (lhs.zero) sums = apply(Op::Subtract, sums, apply(Op::Multiply, in_result(lhs.zero, 0), sums_of_codes(1)));
    if (rhs.zero) {
      Value centred = sums_of_codes(0);
      if (lhs.zero) {
        const Value count = builder_.splat(lhs.zero.type(), static_cast<double>(static_cast<int32_t>(terms())));
        centred = apply(Op::Subtract, centred, in_result(builder_.binary(Op::Multiply, lhs.zero, count), 0));
      }
      sums = apply(Op::Subtract, sums, apply(Op::Multiply, in_result(rhs.zero, 1), centred));
    }
    return scaled(sums);
  }

 private:
  bool is_convolution() const { return node_.op == Op::Convolution; }
  Value apply(Op op, Value a, Value b) const { return broadcasting(builder_, op, a, b); }
  const Ints& dimensions(size_t side, const char* role) const {
    return attributes_.ints(fmt::format("{}_{}_dimensions", side == 0 ? "lhs" : "rhs", role));
  }

  // The dimensions of an operand along which one element of the result takes several.
  Ints summed(size_t side) const {
    if (!is_convolution()) return dimensions(side, "contracting");
    const char* kept = side == 0 ? "input_batch_dimension" : "kernel_output_feature_dimension";
    return other_dimensions(node_.type().rank(), {attributes_.integer(kept)});
  }
  int64_t terms() const { return product(pick(node_.operands[1].shape(), summed(1))); }
  double largest(size_t side) const { return (operands_[side].code_bounds - operands_[side].zero_bounds).magnitude(); }
  double largest_sum() const { return static_cast<double>(terms()) * largest(0) * largest(1); }
  bool has_headroom(const std::array<Fitting, 2>& fittings) const {
    const auto is_centred = [](const Fitting& it) { return it.dtype == DType::I16 && it.subtracts_zero; };
    return std::ranges::all_of(fittings, is_centred) && 16 * std::max(largest(0), largest(1)) <= INT16_MAX &&
           4 * largest_sum() <= INT32_MAX;
  }
  bool is_uniform_in_sums(Value x, size_t side) const { return product(pick(x.shape(), summed(side))) == 1; }

  // A convolution's padding must hold the zero point that is left. The holes of a dilated input are skipped, so cannot.
  bool can_pad(const Fitting& input) const {
    if (!is_convolution() || input.subtracts_zero) return true;
    if (product(attributes_.ints("lhs_dilation")) > 1) return false;
    const Dequantised& x = operands_[0];
    return !has_padding() ||
           (x.zero.type().size() == 1 && (x.zero_bounds + Bounds{input.offset, input.offset}).fit(input.dtype));
  }
  bool has_padding() const {
    return std::ranges::any_of(attributes_.ints("padding"), [](int64_t edge) { return edge > 0; });
  }

  // Afterwards the zero point is null if none is left.
  void narrow(Dequantised& x, const Fitting& fitting) const {
    const Value taken = fitting.subtracts_zero ? x.zero : builder_.splat(x.zero.type(), -fitting.offset);
    x.codes = builder_.convert(x.codes, fitting.dtype);
    const bool is_zero = fitting.subtracts_zero ? x.zero_bounds.magnitude() == 0 : fitting.offset == 0;
    if (!is_zero) x.codes = apply(Op::Subtract, x.codes, builder_.convert(taken, fitting.dtype));
    x.zero = fitting.subtracts_zero ? Value() : builder_.binary(Op::Subtract, x.zero, taken);
  }

  void pad_with_zero_point() {
    if (!has_padding()) return;
    Dequantised& input = operands_[0];
    const Ints spatial = attributes_.ints("input_spatial_dimensions");
    Ints low(input.codes.shape().size(), 0);
    Ints high = low;
    for (size_t i = 0; i < spatial.size(); ++i) {
      low[spatial[i]] = attributes_.ints("padding")[2 * i];
      high[spatial[i]] = attributes_.ints("padding")[2 * i + 1];
    }
    attributes_.set("padding", Ints(2 * spatial.size(), 0));
    const Value filler = builder_.convert(builder_.reshape(input.zero, {}), input.codes.dtype());
    input.codes = builder_.pad(input.codes, filler, low, high);
  }

  // Moves the dimensions of a value that is shaped like an operand, but uniform in the sums, to the result's places.
  Value in_result(Value x, size_t side) const {
    const Ints kept = other_dimensions(x.type().rank(), summed(side));
    Ints places;
    if (is_convolution()) {
      places = {attributes_.integer(side == 0 ? "output_batch_dimension" : "output_feature_dimension")};
    } else {
      const Ints& batch = dimensions(side, "batching");
      int64_t next = side == 0 ? std::ssize(batch) : node_.operands[0].type().rank() - std::ssize(summed(0));
      for (int64_t dimension : kept) places.push_back(contains(batch, dimension) ? position(batch, dimension) : next++);
    }
    Ints shape(node_.type().shape.size(), 1);
    for (size_t i = 0; i < kept.size(); ++i) shape[places[i]] = x.shape()[kept[i]];
    return builder_.broadcast(builder_.reshape(x, pick(x.shape(), kept)), shape, places);
  }

  // In memory, since a kernel that has a reduction of its own cannot be the contraction's epilogue.
  Value sum_along(Value x, const Ints& along, Ints shape) const {
    const Value zero = builder_.splat({DType::I32, {}}, 0);
    const Value sums = builder_.reduce(Op::Add, builder_.convert(x, DType::I32), zero, along);
    return builder_.reshape(materialize(builder_, sums), std::move(shape));
  }

  // For each element of the result, the sum of the operand's codes that it takes.
  Value sums_of_codes(size_t side) const {
    if (is_convolution() && side == 0) return sums_of_windows();
    Ints shape = operands_[side].codes.shape();
    for (int64_t dimension : summed(side)) shape[dimension] = 1;
    return in_result(sum_along(operands_[side].codes, summed(side), shape), side);
  }

  // Sums each group's features, and then convolves those sums with ones.
  Value sums_of_windows() const {
    const int64_t groups = attributes_.integer("feature_group_count");
    const int64_t feature = attributes_.integer("input_feature_dimension");
    Ints shape = operands_[0].codes.shape();
    const Value grouped = builder_.reshape(operands_[0].codes, split(shape, feature, groups));
    shape[feature] = groups;
    const Value by_place = sum_along(grouped, {feature + 1}, shape);

    Ints window = operands_[1].codes.shape();
    window[attributes_.integer("kernel_input_feature_dimension")] = 1;
    window[attributes_.integer("kernel_output_feature_dimension")] = groups;
    const int64_t output = attributes_.integer("output_feature_dimension");
    shape = node_.type().shape;
    shape[output] = groups;
    const Value ones = builder_.splat({DType::I32, window}, 1);
    const Value sums =
        materialize(builder_, builder_.op(Op::Convolution, {by_place, ones}, {DType::I32, shape}, attributes_));
    if (groups == 1) return sums;
    const Ints by_group = split(node_.type().shape, output, groups);
    return builder_.reshape(builder_.broadcast(sums, by_group, other_dimensions(std::ssize(by_group), {output + 1})),
                            node_.type().shape);
  }

  static Ints split(Ints shape, int64_t dimension, int64_t parts) {
    shape[dimension] /= parts;
    shape.insert(shape.begin() + dimension, parts);
    return shape;
  }

  // One scale at a time: their product could underflow.
  Value scaled(Value sums) const {
    const DType dtype = node_.type().dtype;
    for (size_t side : {0, 1}) {
      const Value scale = operands_[side].scale;
      if (!scale) continue;
      const DType work = dtype == DType::F64 ? dtype : DType::F32;
      sums = apply(Op::Multiply, builder_.convert(sums, work), in_result(builder_.convert(scale, work), side));
    }
    return builder_.convert(sums, dtype);
  }

  Builder& builder_;
  const Node& node_;
  Attributes attributes_;
  std::array<Dequantised, 2> operands_;
};

std::optional<Values> in_integers(Builder& builder, const Node& node, const Target& target) {
  if (node.op != Op::DotGeneral && node.op != Op::Convolution) return std::nullopt;
  const bool converts_operands = is_float(node.operands[0].dtype()) && !is_float(node.type().dtype);
  if (node.type().dtype == DType::Bool || converts_operands || node.attributes.find("algorithm") != nullptr)
    return std::nullopt;
  if (std::ranges::count(dots_for(node, target), DType::I32, &DotInstruction::accumulator) == 0) return std::nullopt;
  const std::optional<Dequantised> lhs = find_dequantised(builder, node.operands[0]);
  const std::optional<Dequantised> rhs = lhs ? find_dequantised(builder, node.operands[1]) : std::nullopt;
  if (!lhs || !rhs) return std::nullopt;
  IntegerProduct product(builder, node, {*lhs, *rhs});
  const auto fittings = product.is_exact() ? product.choose_types(target) : std::nullopt;
  return fittings ? std::optional(Values{product.build(*fittings)}) : std::nullopt;
}

}  // namespace

void contract_in_integers(Module& module, const Target& target) {
  const int nodes_before = module.node_count();
  rewrite(module, [&](Builder& builder, Node& node) { return in_integers(builder, node, target); });
  if (module.node_count() != nodes_before) simplify(module);
}

}  // namespace canter
