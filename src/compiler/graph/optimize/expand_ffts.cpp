// A row that fits a workgroup is one routine. Others are cut down to that by Cooley and Tukey's method, with each small
// transform as a product with its matrix. A length with a large prime factor becomes a convolution, by Bluestein's
// method.
#include <bit>
#include <cmath>
#include <numbers>

#include "abi/routines.h"
#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/legalize/math/complex.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

using expr::Complex;
using expr::Expr;

constexpr int64_t kRadix = 16;
constexpr int64_t kLargestMatrix = 64;

// The largest factor that is a good radix, or else the least one.
int64_t first_factor(int64_t length) {
  for (int64_t factor = kRadix; factor > 1; --factor) {
    if (length % factor == 0) return factor;
  }
  int64_t factor = kRadix + 1;
  while (factor <= kLargestMatrix && length % factor != 0) ++factor;
  return factor;
}

bool fits_workgroup(int64_t length, DType dtype) {
  int64_t rest = length;
  for (int64_t factor = 2; factor <= routine_name::kRowFftLargestRadix; ++factor) {
    while (rest % factor == 0) rest /= factor;
  }
  return rest == 1 && length > kRadix && length * byte_width(dtype) <= routine_name::kRowFftMostBytes;
}

class Transformer {
 public:
  Transformer(Builder& builder, DType dtype) : builder_(builder), dtype_(dtype) {}

  Complex each(Complex z, const std::function<Value(Value)>& move) const {
    return {{builder_, move(z.re.value())}, {builder_, move(z.im.value())}};
  }

  // Forwards along one dimension.
  Complex along(Complex z, int64_t dimension) const {
    Ints order = sequence(z.re.value().type().rank());
    std::swap(order[dimension], order.back());
    const Ints shape = pick(z.re.value().shape(), order);
    z = each(z, [&](Value x) {
      return builder_.reshape(builder_.transpose(x, order), {product(shape) / shape.back(), shape.back()});
    });
    return each(rows(z), [&](Value x) { return builder_.transpose(builder_.reshape(x, shape), order); });
  }

 private:
  // e^(-2 pi i turns(position) / period), spread over the last dimensions of `shape`.
  Complex roots(const Ints& shape, int64_t rank, int64_t period, const std::function<int64_t(int64_t)>& turns) const {
    const Ints dimensions = shifted(sequence(rank), std::ssize(shape) - rank);
    const Type type(dtype_, pick(shape, dimensions));
    auto part = [&](int64_t quarters) {
      std::vector<std::byte> bytes;
      for (int64_t i = 0; i < type.size(); ++i) {
        const int64_t angle = (4 * (turns(i) % period) + quarters * period) % (4 * period);
        const long double exact = std::cos(std::numbers::pi_v<long double> / 2 * angle / period);
        append_element(bytes, dtype_,
                       encode_float(dtype_, angle % (2 * period) == period ? 0 : static_cast<double>(exact)));
      }
      return Expr(builder_, builder_.broadcast(builder_.constant({type, std::move(bytes)}), shape, dimensions));
    };
    return {part(0), part(1)};
  }

  // Transforms dimension 1 of three, which then comes last.
  Complex by_matrix(Complex z) const {
    const Ints shape = z.re.value().shape();
    const int64_t size = shape[1];
    const Complex matrix = roots({size, size}, 2, size, [&](int64_t i) { return i / size * (i % size); });
    auto times = [&](Expr x, Expr weights) {
      return Expr(builder_,
                  builder_.op(Op::DotGeneral, {x.value(), weights.value()}, {dtype_, {shape[0], shape[2], size}},
                              {{"lhs_batching_dimensions", Ints()},
                               {"rhs_batching_dimensions", Ints()},
                               {"lhs_contracting_dimensions", Ints{1}},
                               {"rhs_contracting_dimensions", Ints{0}}}));
    };
    return {times(z.re, matrix.re) - times(z.im, matrix.im), times(z.re, matrix.im) + times(z.im, matrix.re)};
  }

  Complex reshaped(Complex z, const Ints& shape) const {
    return each(z, [&](Value x) { return builder_.reshape(x, shape); });
  }

  Complex in_workgroups(Complex z) const {
    const Type type = z.re.value().type();
    const int64_t length = type.shape[1];
    const Complex table = roots({length}, 1, length, [](int64_t i) { return i; });
    const Attributes attributes = {{"call_target_name", std::string(routine_name::kRowFft)}, {"config", std::string()}};
    const Values operands = {z.re.value(), z.im.value(), table.re.value(), table.im.value()};
    const Values parts = builder_.node(Op::CustomCall, operands, {type, type}, attributes)->results();
    return {{builder_, parts[0]}, {builder_, parts[1]}};
  }

  Complex rows(Complex z) const {
    const Ints shape = z.re.value().shape();
    if (shape[1] == 1) return z;
    if (fits_workgroup(shape[1], dtype_)) return in_workgroups(z);
    const int64_t radix = first_factor(shape[1]);
    if (radix > kLargestMatrix) return as_convolution(z);
    const int64_t rest = shape[1] / radix;
    z = by_matrix(reshaped(z, {shape[0], radix, rest}));
    if (rest > 1)
      z = along(z * roots({shape[0], rest, radix}, 2, shape[1], [&](int64_t i) { return i / radix * (i % radix); }), 1);
    return reshaped(z, shape);
  }

  Complex as_convolution(Complex z) const {
    const Ints shape = z.re.value().shape();
    const int64_t length = shape[1];
    const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length)));
    const Complex chirp = roots(shape, 1, 2 * length, [](int64_t i) { return i * i; });
    const Complex filter = rows(conj(roots({1, padded}, 1, 2 * length, [&](int64_t i) {
      const int64_t distance = std::min(i, padded - i);
      return distance * distance;
    })));
    z = rows(each(z * chirp, [&](Value x) {
      return builder_.pad(x, builder_.splat({dtype_, {}}, 0), {0, 0}, {0, padded - length});
    }));
    z = conj(rows(conj(z * each(filter, [&](Value x) { return builder_.broadcast(x, {shape[0], padded}, {0, 1}); }))));
    z = each(z, [&](Value x) { return builder_.slice_along(x, 1, 0, length); }) * chirp;
    return {z.re / static_cast<double>(padded), z.im / static_cast<double>(padded)};
  }

  Builder& builder_;
  DType dtype_;
};

// The whole spectrum of a real signal of `length`, from its first half.
Complex mirrored(Builder& builder, const Transformer& transformer, Complex z, int64_t length) {
  const int64_t last = z.re.value().type().rank() - 1;
  if (length <= 2) return z;
  const Complex tail = conj(transformer.each(
      z, [&](Value x) { return builder.reverse(builder.slice_along(x, last, 1, (length + 1) / 2), {last}); }));
  auto joined = [&](Expr a, Expr b) { return Expr(builder, builder.concatenate({a.value(), b.value()}, last)); };
  return {joined(z.re, tail.re), joined(z.im, tail.im)};
}

Value expand(Builder& builder, const Node& node) {
  const std::string& config = node.attributes.text("config");
  const bool from_real = config.starts_with("RFFT");
  const bool to_real = config.starts_with("IRFFT");
  const bool inverse = config.starts_with('I');
  const Value x = node.operands[0];
  const Transformer transformer(builder, x.dtype());
  const Ints shape(x.shape().begin(), x.shape().end() - (from_real ? 0 : 1));
  const int64_t last = std::ssize(shape) - 1;
  auto part = [&](int64_t i) {
    if (from_real) return Expr(builder, i == 0 ? x : builder.splat(x.type(), 0));
    return Expr(builder, builder.reshape(builder.slice_along(x, last + 1, i, i + 1), shape));
  };

  // The inverse is the conjugate of the conjugate's transform, scaled.
  Complex z = {part(0), inverse ? -part(1) : part(1)};
  double points = 1;
  for (int64_t dimension = last + 1 - (config.back() - '0'); dimension <= last; ++dimension) {
    if (to_real && dimension == last) z = mirrored(builder, transformer, z, node.type().shape.back());
    points *= static_cast<double>(z.re.value().shape()[dimension]);
    z = transformer.along(z, dimension);
  }
  if (inverse) z = {z.re / points, z.im / -points};
  if (to_real) return z.re.value();
  z = transformer.each(z, [&](Value y) {
    y = builder.slice_along(y, last, 0, node.type().shape[last]);
    return builder.reshape(y, concatenated(y.shape(), {1}));
  });
  return builder.concatenate({z.re.value(), z.im.value()}, last + 1);
}

}  // namespace

void expand_ffts(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op != Op::CustomCall || node.attributes.text("call_target_name") != routine_name::kFft)
      return std::nullopt;
    return Values{expand(builder, node)};
  });
}

}  // namespace canter
