#include "ir/dimensions.h"
#include "optimize/passes.h"

namespace canter {
namespace {

constexpr int64_t kLeastReuse = 16;  // Of each element, for pairing to pay.

bool fits_16_bits(DType dtype) { return is_integer(dtype) && bit_width(dtype) <= (is_signed(dtype) ? 16 : 8); }

// Frameworks often widen the operands first.
Value before_widening(Value x) {
  const bool widened =
      x.node->op == Op::Convert && x.dtype() == DType::I32 && fits_16_bits(x.node->operands[0].dtype());
  return widened ? x.node->operands[0] : x;
}

// Each element of the first half of `dimension` shares a word with its counterpart in the second half.
Value pair_up(Builder& builder, Value x, int64_t dimension) {
  const int64_t half = (x.shape()[dimension] + 1) / 2;
  Ints high(x.shape().size(), 0);
  high[dimension] = x.shape()[dimension] % 2;
  x = builder.pad(x, builder.splat({x.dtype(), {}}, 0), Ints(high.size(), 0), high);
  const Value low = builder.convert(builder.slice_along(x, dimension, 0, half), DType::I32);
  const Value top = builder.convert(builder.slice_along(x, dimension, half, 2 * half), DType::I32);
  return builder.binary(Op::Or, builder.binary(Op::And, low, builder.splat(low.type(), 0xFFFF)),
                        builder.binary(Op::ShiftLeft, top, builder.splat(low.type(), 16)));
}

}  // namespace

void pair_integers(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op != Op::DotGeneral || !is_integer(node.type().dtype) || bit_width(node.type().dtype) > 32)
      return std::nullopt;
    const Value lhs = before_widening(node.operands[0]);
    const Value rhs = before_widening(node.operands[1]);
    const Ints& summed = node.attributes.ints("lhs_contracting_dimensions");
    const int64_t points = product(pick(lhs.shape(), summed));
    const bool wide = node.type().size() / kLeastReuse >= std::max(lhs.type().size(), rhs.type().size()) / points;
    if (!fits_16_bits(lhs.dtype()) || !fits_16_bits(rhs.dtype()) || points < kLeastReuse || !wide) return std::nullopt;

    Attributes attributes = node.attributes;
    attributes.set("pairs", true);
    const Values operands = {pair_up(builder, lhs, summed.back()),
                             pair_up(builder, rhs, attributes.ints("rhs_contracting_dimensions").back())};
    return Values{builder.convert(builder.op(Op::DotGeneral, operands, {DType::I32, node.type().shape}, attributes),
                                  node.type().dtype)};
  });
}

}  // namespace canter
