// evaluate_sizes(): the integer arithmetic with which exporters work out shapes, done on formulas.
#include "compiler/graph/ir/limits.h"
#include "compiler/graph/pad/padder.h"

namespace canter::pad {
namespace {

constexpr int64_t kLargestSizeList = 2 * kMaxRank;
constexpr int64_t kLargestNumber = int64_t{1} << 60;

bool fits(Range range, DType dtype) {
  if (dtype == DType::Bool) return range.least >= 0 && range.most <= 1;
  const auto [lowest, highest] =
      bit_width(dtype) < 64 ? integer_range(dtype) : std::pair(is_signed(dtype) ? -kLargestNumber : 0, kLargestNumber);
  return range.least >= lowest && range.most <= highest;
}

Size compare(const std::string& direction, const Size& a, const Size& b) {
  if (direction == "LT") return is_less(a, b);
  if (direction == "GT") return is_less(b, a);
  if (direction == "LE") return 1 - is_less(b, a);
  if (direction == "GE") return 1 - is_less(a, b);
  return direction == "EQ" ? is_equal(a, b) : 1 - is_equal(a, b);
}

// The ranges of sums and products of truth values are wider than they need be.
Size truth(const Size& size) { return min(max(size, 0), 1); }

std::optional<Size> evaluate_element(const Node& node, const Sizes& x) {
  const bool is_logical = node.type().dtype == DType::Bool;
  const bool divides_plainly = x.size() == 2 && x[1].range().least > 0;
  switch (node.op) {
    case Op::Convert: return is_logical ? truth(1 - is_equal(x[0], 0)) : x[0];
    case Op::Negate: return -x[0];
    case Op::Abs: return max(x[0], -x[0]);
    case Op::Sign: return min(max(x[0], -1), 1);
    case Op::Add: return x[0] + x[1];
    case Op::Subtract: return x[0] - x[1];
    case Op::Multiply: return x[0] * x[1];
    case Op::Minimum: return min(x[0], x[1]);
    case Op::Maximum: return max(x[0], x[1]);
    case Op::Clamp: return min(max(x[1], x[0]), x[2]);
    case Op::Compare: return truth(compare(node.attributes.text("comparison_direction"), x[0], x[1]));
    case Op::Select: return x[2] + x[0] * (x[1] - x[2]);
    case Op::Divide:
      if (!divides_plainly) break;
      return floor_div(max(x[0], 0), x[1]) - floor_div(max(-x[0], 0), x[1]);
    case Op::Remainder:
      if (!divides_plainly) break;
      return floor_mod(max(x[0], 0), x[1]) - floor_mod(max(-x[0], 0), x[1]);
    case Op::And: return is_logical ? std::optional(min(x[0], x[1])) : std::nullopt;
    case Op::Or: return is_logical ? std::optional(max(x[0], x[1])) : std::nullopt;
    case Op::Not: return is_logical ? std::optional(1 - x[0]) : std::nullopt;
    default: break;
  }
  return std::nullopt;
}

std::optional<Sizes> evaluate(const Node& node, const std::vector<Sizes>& operands) {
  const int64_t count = node.type().size();
  Sizes result;
  if (node.op == Op::Reshape) return operands[0];
  if (node.op == Op::BroadcastInDim) {
    return operands[0].size() == 1 ? std::optional(Sizes(count, operands[0][0])) : std::nullopt;
  }
  if (node.op == Op::Concatenate && node.attributes.integer("dimension") == 0) {
    for (const Sizes& part : operands) result.insert(result.end(), part.begin(), part.end());
    return result;
  }
  if (node.op == Op::Slice && node.type().rank() == 1) {
    const int64_t start = node.attributes.ints("start_indices")[0];
    for (int64_t i = 0; i < count; ++i) result.push_back(operands[0][start + i * node.attributes.ints("strides")[0]]);
    return result;
  }
  if (info(node.op).kind != OpKind::Elementwise && node.op != Op::Clamp) return std::nullopt;
  for (int64_t i = 0; i < count; ++i) {
    Sizes elements;
    for (const Sizes& operand : operands) elements.push_back(operand[operand.size() == 1 ? 0 : i]);
    const std::optional<Size> element = evaluate_element(node, elements);
    if (!element) return std::nullopt;
    result.push_back(*element);
  }
  return result;
}

}  // namespace

std::optional<Sizes> evaluate_sizes(const State& state, const Node& node) try {
  if (node.types.size() != 1 || !node.type().is_static() || node.type().size() > kLargestSizeList) return std::nullopt;
  const DType dtype = node.type().dtype;
  if ((!is_integer(dtype) && dtype != DType::Bool) || node.type().quantization) return std::nullopt;
  std::optional<Sizes> result;
  if (node.op == Op::GetDimensionSize) {
    result = Sizes{state.padded.at(node.operands[0]).dims[node.attributes.integer("dimension")].size()};
  } else if (node.op == Op::Constant) {
    const Ints numbers = node.attributes.literal("value").integers();
    if (!std::ranges::all_of(numbers, [&](int64_t number) { return fits({number, number}, dtype); })) return {};
    result.emplace(numbers.begin(), numbers.end());
  } else {
    std::vector<Sizes> operands;
    for (const Value operand : node.operands) {
      if (!state.known.contains(operand)) return std::nullopt;
      operands.push_back(state.known.at(operand));
    }
    result = evaluate(node, operands);
  }
  const auto would_wrap = [&](const Size& size) { return !fits(size.range(), dtype); };
  return !result || std::ranges::any_of(*result, would_wrap) ? std::nullopt : result;
} catch (const Error& error) {
  // Arithmetic that outgrows a formula, such as a hash of a constant, is no shape.
  if (error.kind() != ErrorKind::Exhausted) throw;
  return std::nullopt;
}

}  // namespace canter::pad
