// First every edge of the program, of a region and of a custom call is made real. Then each op on complex values
// becomes a Complex node over real ones, which its users look through.
#include <cstring>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/legalize/math/complex.h"
#include "compiler/graph/legalize/math/real.h"
#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/legalize/signature.h"

namespace canter {
namespace {

using expr::Complex;
using expr::Expr;

constexpr int64_t kLopsided = 8;

bool holds_complex(const Type& type) { return is_complex(type.dtype); }
Type real_type(const Type& type) { return {part_type(type.dtype), type.shape}; }
Type interleaved_type(const Type& type) { return {part_type(type.dtype), concatenated(type.shape, {2})}; }

// The array with a last dimension of 2 that `x` is part `index` of, if it is one.
Value pairs_of(Value x, int64_t index) {
  if (x.node->op != Op::Reshape || x.node->operands[0].node->op != Op::Slice) return {};
  const Node& slice = *x.node->operands[0].node;
  Ints start(x.shape().size(), 0);
  start.push_back(index);
  const bool is_part = slice.operands[0].shape() == concatenated(x.shape(), {2}) &&
                       slice.type().shape == concatenated(x.shape(), {1}) &&
                       slice.attributes.ints("start_indices") == start;
  return is_part && x.node->attributes.entries().empty() ? slice.operands[0] : Value();
}

Value interleave(Builder& builder, Value re, Value im) {
  if (const Value pairs = pairs_of(re, 0); pairs && pairs == pairs_of(im, 1)) return pairs;
  // A transpose of the pairs is a view, which a dot reads in place.
  if (re.node->op == Op::Transpose && im.node->op == Op::Transpose) {
    const Ints& permutation = re.node->attributes.ints("permutation");
    const Value pairs = pairs_of(re.node->operands[0], 0);
    if (pairs && pairs == pairs_of(im.node->operands[0], 1) && permutation == im.node->attributes.ints("permutation"))
      return builder.transpose(pairs, concatenated(permutation, {re.type().rank()}));
  }
  const Ints column = concatenated(re.shape(), {1});
  return builder.concatenate({builder.reshape(re, column), builder.reshape(im, column)}, re.type().rank());
}

Value deinterleave(Builder& builder, const Type& type, const Values& pairs) {
  const auto part = [&](int64_t i) {
    return builder.reshape(builder.slice_along(pairs[0], type.rank(), i, i + 1), type.shape);
  };
  return builder.op(Op::Complex, {part(0), part(1)}, type);
}

constexpr Splitting kSeparate = {
    holds_complex,
    [](const Type& type) { return std::vector(2, real_type(type)); },
    [](Builder& builder, Value z) { return Values{builder.unary(Op::Real, z), builder.unary(Op::Imag, z)}; },
    [](Builder& builder, const Type& type, const Values& parts) { return builder.op(Op::Complex, parts, type); },
};

constexpr Splitting kInterleaved = {
    holds_complex,
    [](const Type& type) { return std::vector{interleaved_type(type)}; },
    [](Builder& builder, Value z) {
      return Values{interleave(builder, builder.unary(Op::Real, z), builder.unary(Op::Imag, z))};
    },
    deinterleave,
};

Literal part_of(const Literal& literal, size_t part) {
  const size_t width = byte_width(part_type(literal.type().dtype));
  std::vector<std::byte> bytes(literal.bytes().size() / 2);
  for (size_t i = 0; i < bytes.size(); i += width)
    std::memcpy(&bytes[i], &literal.bytes()[2 * i + part * width], width);
  return {real_type(literal.type()), std::move(bytes)};
}

// Complex numbers are ordered by their real parts first.
Expr compare(const std::string& direction, Complex a, Complex b) {
  if (direction == "EQ") return (a.re == b.re) & (a.im == b.im);
  if (direction == "NE") return (a.re != b.re) | (a.im != b.im);
  return select(a.re == b.re, expr::compare(direction.c_str(), a.im, b.im),
                expr::compare(direction.c_str(), a.re, b.re));
}

class Splitter {
 public:
  Splitter(Builder& builder, const Node& node) : builder_(builder), node_(node) {}

  Value run() {
    switch (node_.op) {
      case Op::Real: return operand(0).re.value();
      case Op::Imag: return operand(0).im.value();
      case Op::Abs: return hypot(operand(0).re, operand(0).im).value();
      case Op::Compare: return compare(node_.attributes.text("comparison_direction"), operand(0), operand(1)).value();
      case Op::BitcastConvert: return bitcast();
      default: break;
    }
    const DType part = part_type(node_.type().dtype);
    const Complex z = parts();
    if (!holds_complex(node_.type())) return z.re.to(part).value();
    return builder_.op(Op::Complex, {z.re.to(part).value(), z.im.to(part).value()}, node_.type());
  }

 private:
  Complex operand(size_t index) {
    const Value z = node_.operands[index];
    if (!holds_complex(z.type())) return {{builder_, z}, {builder_, builder_.splat(z.type(), 0)}};
    if (z.node->op != Op::Complex) fail_at(node_, ErrorKind::Unsupported, "Canter cannot give it a complex value here");
    return {{builder_, z.node->operands[0]}, {builder_, z.node->operands[1]}};
  }

  Expr same_op(Values operands) {
    return {builder_, builder_.op(node_.op, std::move(operands), real_type(node_.type()), node_.attributes)};
  }

  // The op on one part of each complex operand.
  Expr on_part(Expr Complex::* part) {
    Values operands = node_.operands;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (holds_complex(operands[i].type())) operands[i] = (operand(i).*part).value();
    }
    return same_op(std::move(operands));
  }

  Complex contraction() {
    const Complex a = operand(0);
    const Complex b = operand(1);
    const auto product = [&](Expr x, Expr y) { return same_op({x.value(), y.value()}); };
    return {product(a.re, b.re) - product(a.im, b.im), product(a.re, b.im) + product(a.im, b.re)};
  }

  // The operand of a dot that is so much smaller than the other, or than the result, that doubling it costs little.
  std::optional<size_t> small_operand() const {
    if (!std::ranges::all_of(node_.operands, holds_complex, &Value::type)) return std::nullopt;
    const int64_t lhs = node_.operands[0].type().size();
    const int64_t rhs = node_.operands[1].type().size();
    if (std::max(lhs, node_.type().size()) >= kLopsided * rhs) return 1;
    if (std::max(rhs, node_.type().size()) >= kLopsided * lhs) return 0;
    return std::nullopt;
  }

  Complex dot() {
    const std::optional<size_t> small = small_operand();
    return small ? interleaved_dot(*small) : contraction();
  }

  // One real dot that also sums over the other operand's two parts, so that this is read once, as it lies, and the
  // result is written once. Each element of the small one becomes the 2 x 2 matrix that multiplies by it.
  Complex interleaved_dot(size_t small) {
    const Complex z = operand(small);
    const Complex large = operand(1 - small);
    Values operands(2);
    operands[1 - small] = interleave(builder_, large.re.value(), large.im.value());
    operands[small] = interleave(builder_, interleave(builder_, z.re.value(), (-z.im).value()),
                                 interleave(builder_, z.im.value(), z.re.value()));
    Attributes attributes = node_.attributes;
    for (const size_t side : {0, 1}) {
      const char* name = side == 0 ? "lhs_contracting_dimensions" : "rhs_contracting_dimensions";
      attributes.set(name, concatenated(attributes.ints(name), {node_.operands[side].type().rank()}));
    }
    // The result's parts follow the smaller operand's free dimensions.
    const Type type = real_type(node_.type());
    const int64_t lhs_kept =
        node_.operands[0].type().rank() - std::ssize(node_.attributes.ints("lhs_contracting_dimensions"));
    const int64_t parts = small == 0 ? lhs_kept : type.rank();
    Ints shape = type.shape;
    shape.insert(shape.begin() + parts, 2);
    const Value both = builder_.op(Op::DotGeneral, operands, type.with_shape(shape), attributes);
    const auto part = [&](int64_t i) {
      return Expr(builder_, builder_.reshape(builder_.slice_along(both, parts, i, i + 1), type.shape));
    };
    return {part(0), part(1)};
  }

  Value bitcast() {
    const Type& type = node_.type();
    const Complex z = operand(0);
    Value parts = interleave(builder_, z.re.value(), z.im.value());
    if (z.re.dtype() != part_type(type.dtype)) parts = builder_.bitcast(parts, part_type(type.dtype));
    return deinterleave(builder_, type, {parts});
  }

  Complex parts() {
    switch (node_.op) {
      case Op::Constant: {
        const Literal& value = node_.attributes.literal("value");
        return {{builder_, builder_.constant(part_of(value, 0))}, {builder_, builder_.constant(part_of(value, 1))}};
      }
      case Op::Iota: return {same_op({}), {builder_, builder_.splat(real_type(node_.type()), 0)}};
      case Op::Convert: return operand(0);
      case Op::Conj: return conj(operand(0));
      case Op::Multiply: return operand(0) * operand(1);
      case Op::Maximum:
      case Op::Minimum: {
        const Complex a = operand(0);
        const Expr first = compare(node_.op == Op::Maximum ? "GE" : "LE", a, operand(1)) | is_nan(a.re) | is_nan(a.im);
        return select(first, a, operand(1));
      }
      case Op::DotGeneral: return dot();
      case Op::Convolution: return contraction();
      case Op::Add:
      case Op::Subtract:
      case Op::Negate:
      case Op::Select:
      case Op::Concatenate:
      case Op::Pad:
      case Op::DynamicSlice:
      case Op::DynamicUpdateSlice:
      case Op::Gather: return {on_part(&Complex::re), on_part(&Complex::im)};
      default: break;
    }
    if (info(node_.op).kind == OpKind::View) return {on_part(&Complex::re), on_part(&Complex::im)};
    if (info(node_.op).kind == OpKind::Elementwise) {
      const Complex last = operand(node_.operands.size() - 1);
      const DType roomy = expr::roomy_type(builder_.module(), last.re.dtype());
      if (const auto value = complex_function(node_.op, operand(0).to(roomy), last.to(roomy))) return *value;
    }
    fail_at(node_, ErrorKind::Unsupported, "Canter cannot run it on complex numbers");
  }

  Builder& builder_;
  const Node& node_;
};

}  // namespace

void split_complex(Module& module) {
  Function& function = module.functions[0];
  bool found = std::ranges::any_of(function.body.parameters, holds_complex, &Value::type);
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (!touches(node, holds_complex)) return std::nullopt;
    found = true;
    if (node.op == Op::CustomCall) return split_signature(builder, node, kInterleaved);
    if (node.regions.empty()) return std::nullopt;
    // Only those with no windows are left.
    if (node.op == Op::SelectAndScatter) return Values{builder.broadcast(node.operands[2], node.type().shape, {})};
    return split_signature(builder, node, kSeparate);
  });
  if (!found) return;
  split_signature(module, function, kInterleaved);
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op == Op::Complex || !touches(node, holds_complex)) return std::nullopt;
    return Values{Splitter(builder, node).run()};
  });
  remove_dead_nodes(module);
}

}  // namespace canter
