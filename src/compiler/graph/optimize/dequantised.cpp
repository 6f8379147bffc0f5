#include "compiler/graph/optimize/dequantised.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/graph/ir/dimensions.h"

namespace canter {
namespace {

constexpr int kDeepest = 8;                  // Ops that a search goes back through, views aside.
constexpr int64_t kMostInspected = 1 << 16;  // Elements of a constant.
constexpr double kLargestCode = (1 << 16) - 1;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool is_view(const Node& node) { return info(node.op).kind == OpKind::View; }
bool is_wide_float(DType dtype) { return dtype == DType::F32 || dtype == DType::F64; }

Bounds bounds_of_type(DType dtype) {
  if (!is_integer(dtype) || bit_width(dtype) == 64) return {is_unsigned(dtype) ? 0 : -kInfinity, kInfinity};
  const auto [lowest, highest] = integer_range(dtype);
  return {static_cast<double>(lowest), static_cast<double>(highest)};
}

// Whether the type has every whole number within the bounds.
bool has_all_integers(DType dtype, const Bounds& bounds) {
  if (is_float(dtype)) return bit_width(dtype) >= 16 && bounds.magnitude() <= std::ldexp(2, info(dtype).mantissa_bits);
  return is_integer(dtype) && bounds.magnitude() < 0x1p53 && bounds.fit(dtype);
}

// The distinct elements of a constant, unless they are many or one is a NaN.
std::vector<double> elements_of(const Literal& literal) {
  const int64_t count = literal.is_splat() ? 1 : literal.type().size();
  std::vector<double> elements;
  for (int64_t i = 0; i < count && count <= kMostInspected; ++i) elements.push_back(literal.real(i));
  return std::ranges::any_of(elements, [](double x) { return std::isnan(x); }) ? std::vector<double>() : elements;
}

Bounds bounds_of(Value x, int depth = kDeepest) {
  const Node& node = *x.node;
  const Bounds any = bounds_of_type(x.dtype());
  if (depth == 0) return any;
  const auto operand = [&](size_t i) { return bounds_of(node.operands[i], depth - 1); };
  const auto unless_wrapped = [&](const Bounds& exact) { return has_all_integers(x.dtype(), exact) ? exact : any; };
  switch (node.op) {
    case Op::Constant: {
      const std::vector<double> elements = elements_of(*constant_of(x));
      return elements.empty() ? any : Bounds{std::ranges::min(elements), std::ranges::max(elements)};
    }
    case Op::Convert: {
      const Bounds from = operand(0);
      const bool may_be_nan = is_float(node.operands[0].dtype()) && is_integer(x.dtype());  // That becomes 0.
      const Bounds whole = {std::floor(from.lowest), std::ceil(from.highest)};
      return unless_wrapped(may_be_nan ? Bounds{std::min(whole.lowest, 0.0), std::max(whole.highest, 0.0)} : whole);
    }
    case Op::RoundNearestAfz:
    case Op::RoundNearestEven: {
      const Bounds from = operand(0);
      return {std::floor(from.lowest), std::ceil(from.highest)};
    }
    case Op::Maximum:
    case Op::Minimum: {
      const Bounds a = operand(0);
      const Bounds b = operand(1);
      if (node.op == Op::Maximum) return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest)};
      return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
    }
    case Op::Add: return is_integer(x.dtype()) ? unless_wrapped(operand(0) + operand(1)) : any;
    case Op::Subtract: return is_integer(x.dtype()) ? unless_wrapped(operand(0) - operand(1)) : any;
    default: return is_view(node) ? bounds_of(node.operands[0], depth) : any;
  }
}

// Whether every element is a whole number, and so no NaN.
bool is_whole(Value x) {
  if (is_integer(x.dtype())) return true;
  if (const Literal* literal = constant_of(x)) {
    const std::vector<double> elements = elements_of(*literal);
    return !elements.empty() && std::ranges::all_of(elements, [](double it) { return it == std::floor(it); });
  }
  const bool keeps_values = is_view(*x.node) || (x.node->op == Op::Convert && bit_width(x.dtype()) >= 16);
  return keeps_values && is_whole(x.node->operands[0]);
}

// Such numbers as I32s, which must hold them. Integers that were converted to floats do not go by way of those.
Value as_i32(Builder& builder, Value x) {
  const Node& node = *x.node;
  if (is_integer(x.dtype()) || node.op == Op::Constant) return builder.convert(x, DType::I32);
  const Value source = as_i32(builder, node.operands[0]);
  return is_view(node) ? builder.op(node.op, {source}, {DType::I32, x.shape()}, node.attributes) : source;
}

// Whether the value only repeats fewer elements, as a scale or a zero point does.
bool is_repeated(Value x) {
  if (const Literal* literal = constant_of(x)) return literal->is_splat();
  return x.node->op == Op::BroadcastInDim && !only_reshapes(*x.node);
}

Value expanded(Builder& builder, Value x, const Ints& shape) {
  return builder.broadcast(x, shape, sequence(x.type().rank()));
}

Ints common_shape(const Values& values) {
  Ints shape = values[0].shape();
  for (Value value : values) std::ranges::transform(shape, value.shape(), shape.begin(), std::ranges::max);
  return shape;
}

// A reshape joins and splits groups of dimensions. A group is uniform if all of the operand's dimensions in it are.
Value reshape_compact(Builder& builder, Value compact, const Ints& from, const Ints& to) {
  Ints before = from;
  Ints after = to;
  for (size_t i = 0, j = 0; i < from.size() && j < to.size();) {
    const size_t first_i = i;
    const size_t first_j = j;
    for (int64_t a = from[i++], b = to[j++]; a != b;) (a < b ? a : b) *= a < b ? from[i++] : to[j++];
    const auto sizes = std::span(compact.shape()).subspan(first_i, i - first_i);
    if (std::ranges::max(sizes) > 1) continue;
    std::ranges::fill(std::span(before).subspan(first_i, i - first_i), 1);
    std::ranges::fill(std::span(after).subspan(first_j, j - first_j), 1);
  }
  return builder.reshape(expanded(builder, compact, before), after);
}

// The view's result in compact form, from its operand's.
Value view_compact(Builder& builder, const Node& view, Value compact) {
  const Ints& shape = view.type().shape;
  if (compact.type().size() == 1) return builder.reshape(compact, Ints(shape.size(), 1));
  switch (view.op) {
    case Op::Reshape: return reshape_compact(builder, compact, view.operands[0].shape(), shape);
    case Op::Transpose: return builder.transpose(compact, view.attributes.ints("permutation"));
    case Op::Reverse: return builder.reverse(compact, view.attributes.ints("dimensions"));
    case Op::BroadcastInDim: {
      const Ints& dimensions = view.attributes.ints("broadcast_dimensions");
      Ints sizes(shape.size(), 1);
      for (size_t i = 0; i < dimensions.size(); ++i) sizes[dimensions[i]] = compact.shape()[i];
      return builder.broadcast(compact, sizes, dimensions);
    }
    default: {
      expect(view.op == Op::Slice, "a view is one of five ops");
      Ints start = view.attributes.ints("start_indices");
      Ints limit = view.attributes.ints("limit_indices");
      for (size_t i = 0; i < start.size(); ++i) {
        if (compact.shape()[i] == 1) std::tie(start[i], limit[i]) = std::pair(0, 1);
      }
      return builder.slice(compact, start, limit, view.attributes.ints("strides"));
    }
  }
}

// The value with a size of 1 along the dimensions that it is known not to vary in.
Value compacted(Builder& builder, Value x, int depth = kDeepest) {
  const Node& node = *x.node;
  const Literal* literal = constant_of(x);
  if (literal != nullptr && literal->is_splat())
    return builder.constant(literal->with_type(x.type().with_shape(Ints(x.shape().size(), 1))));
  if (is_view(node)) return view_compact(builder, node, compacted(builder, node.operands[0], depth));
  if (depth == 0 || info(node.op).kind != OpKind::Elementwise) return x;
  Values operands;
  for (Value operand : node.operands) operands.push_back(compacted(builder, operand, depth - 1));
  const Ints shape = common_shape(operands);
  if (shape == x.shape()) return x;
  for (Value& operand : operands) operand = expanded(builder, operand, shape);
  return builder.op(node.op, operands, x.type().with_shape(shape), node.attributes);
}

class Finder {
 public:
  explicit Finder(Builder& builder) : builder_(builder) {}

  std::optional<Dequantised> find(Value x, int depth) {
    if (depth == 0) return std::nullopt;
    if (std::optional<Dequantised> found = look_through(*x.node, depth - 1)) return found;
    if (!is_integer(x.dtype())) return std::nullopt;
    const Bounds bounds = bounds_of(x);
    if (bounds.magnitude() > kLargestCode) return std::nullopt;
    return Dequantised{x, builder_.splat({DType::I32, Ints(x.shape().size(), 1)}, 0), {}, bounds, {0, 0}};
  }

 private:
  std::optional<Dequantised> look_through(const Node& node, int depth) {
    if (is_view(node)) return through_view(node, depth + 1);
    switch (node.op) {
      case Op::Convert: return through_convert(node, depth);
      case Op::Pad: return through_pad(node, depth);
      case Op::Subtract: return with_zero(node, 0, depth);
      case Op::Divide: return with_scale(node, 0, depth);
      case Op::Add:
      case Op::Multiply: {
        const auto with = node.op == Op::Add ? &Finder::with_zero : &Finder::with_scale;
        const size_t likely = is_repeated(node.operands[0]) ? 1 : 0;
        std::optional<Dequantised> found = (this->*with)(node, likely, depth);
        return found || is_repeated(node.operands[1 - likely]) ? found : (this->*with)(node, 1 - likely, depth);
      }
      default: return std::nullopt;
    }
  }

  static bool is_exact_in(DType dtype, const Dequantised& x) {
    return x.scale ? is_wide_float(dtype) : has_all_integers(dtype, x.code_bounds - x.zero_bounds);
  }

  std::optional<Dequantised> through_convert(const Node& node, int depth) {
    const std::optional<Dequantised> found = find(node.operands[0], depth);
    return found && is_exact_in(node.type().dtype, *found) ? found : std::nullopt;
  }

  std::optional<Dequantised> through_view(const Node& node, int depth) {
    std::optional<Dequantised> found = find(node.operands[0], depth);
    if (!found) return found;
    found->codes = builder_.op(node.op, {found->codes}, {found->codes.dtype(), node.type().shape}, node.attributes);
    found->zero = view_compact(builder_, node, found->zero);
    if (found->scale) found->scale = view_compact(builder_, node, found->scale);
    return found;
  }

  // Padding with zeros is padding the codes with their zero point.
  std::optional<Dequantised> through_pad(const Node& node, int depth) {
    const Literal* filler = constant_of(node.operands[1]);
    if (filler == nullptr || filler->real(0) != 0) return std::nullopt;
    std::optional<Dequantised> found = find(node.operands[0], depth);
    if (!found || found->zero.type().size() > 1 || (found->scale && found->scale.type().size() > 1) ||
        !found->zero_bounds.fit(found->codes.dtype())) {
      return std::nullopt;
    }
    const DType dtype = found->codes.dtype();
    const Value zero = builder_.convert(builder_.reshape(found->zero, {}), dtype);
    found->codes = builder_.op(Op::Pad, {found->codes, zero}, {dtype, node.type().shape}, node.attributes);
    found->code_bounds = {std::min(found->code_bounds.lowest, found->zero_bounds.lowest),
                          std::max(found->code_bounds.highest, found->zero_bounds.highest)};
    return found;
  }

  // `side` is the operand that has the codes.
  std::optional<Dequantised> with_zero(const Node& node, size_t side, int depth) {
    const Value term = node.operands[1 - side];
    std::optional<Dequantised> found = is_whole(term) ? find(node.operands[side], depth) : std::nullopt;
    if (!found || found->scale) return std::nullopt;
    const Bounds bounds = bounds_of(term);
    found->zero_bounds = node.op == Op::Add ? found->zero_bounds - bounds : found->zero_bounds + bounds;
    if (found->zero_bounds.magnitude() > kLargestCode || !is_exact_in(node.type().dtype, *found)) return std::nullopt;
    // A list of equal zero points is one.
    const Value amount = bounds.lowest == bounds.highest
                             ? builder_.splat({DType::I32, Ints(term.shape().size(), 1)}, bounds.lowest)
                             : compacted(builder_, as_i32(builder_, term));
    if (amount.shape() == term.shape()) return std::nullopt;
    found->zero = broadcasting(builder_, node.op == Op::Add ? Op::Subtract : Op::Add, found->zero, amount);
    return found;
  }

  std::optional<Dequantised> with_scale(const Node& node, size_t side, int depth) {
    const DType dtype = node.type().dtype;
    std::optional<Dequantised> found = is_wide_float(dtype) ? find(node.operands[side], depth) : std::nullopt;
    if (!found) return found;
    const Value factor = compacted(builder_, node.operands[1 - side]);
    const Value earlier = found->scale ? builder_.convert(found->scale, dtype) : builder_.splat(factor.type(), 1);
    found->scale = broadcasting(builder_, node.op, earlier, factor);
    return found;
  }

  Builder& builder_;
};

}  // namespace

bool Bounds::fit(DType integer) const {
  const Bounds room = bounds_of_type(integer);
  return lowest >= room.lowest && highest <= room.highest;
}

std::optional<Dequantised> find_dequantised(Builder& builder, Value x) { return Finder(builder).find(x, kDeepest); }

Value broadcasting(Builder& builder, Op op, Value a, Value b) {
  const Ints shape = common_shape({a, b});
  return builder.binary(op, expanded(builder, a, shape), expanded(builder, b, shape));
}

}  // namespace canter
