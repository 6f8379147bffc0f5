// Random numerical ops outside the core, arranged so that the answer is made of whole numbers that core ops can find.
#include "compiler/graph/ir/dimensions.h"
#include "testing/random/generator.h"

namespace canter::random {
namespace {

Value complex_of(Builder& b, Value real, Value imaginary) {
  return b.op(Op::Complex, {real, imaginary}, {DType::C64, real.shape()});
}

Value part(Builder& b, Op op, Value z) { return b.op(op, {z}, {DType::F32, z.shape()}); }

Attributes matrix_product() {
  return {{"lhs_batching_dimensions", Ints()},
          {"rhs_batching_dimensions", Ints()},
          {"lhs_contracting_dimensions", Ints{1}},
          {"rhs_contracting_dimensions", Ints{0}}};
}

Value times(Builder& b, Value x, Value y) {
  return b.op(Op::DotGeneral, {x, y}, {DType::F32, {x.shape()[0], y.shape()[1]}}, matrix_product());
}

void add_complex(Generator& g) {
  const Ints shape = g.any().shape();
  const Value x = g.small_floats(shape).value;
  const Value y = g.small_floats(shape).value;
  auto subject = [&](Builder& b) {
    const Value z = complex_of(b, x, y);
    const Value conjugate_square = b.op(Op::Conj, {b.op(Op::Square, {z}, z.type())}, z.type());
    return b.binary(Op::Add, part(b, Op::Real, conjugate_square), part(b, Op::Imag, conjugate_square));
  };
  auto meaning = [&](Builder& b) {
    const Value difference = b.binary(Op::Subtract, x, y);
    return b.binary(Op::Subtract, b.binary(Op::Multiply, difference, difference),
                    scaled(b, b.binary(Op::Multiply, y, y), 2, 0));
  };
  g.add({g.either(subject, meaning), Grade::Whole, 4 * kSmall * kSmall});
}

// Transforming twice reverses a row, all but its first element.
void add_fft(Generator& g) {
  const int64_t length = g.awkward_size(std::min<int64_t>(g.elements(), 600));
  const Item x = g.small_floats({g.between(1, 18), length});
  const bool twice = g.one_in(2);
  auto subject = [&](Builder& b) {
    auto transform = [&](const char* kind, Value from, Type to) {
      return b.op(Op::Fft, {from}, std::move(to), {{"fft_type", std::string(kind)}, {"fft_length", Ints{length}}});
    };
    if (!twice)
      return rounded(
          b, transform("IRFFT", transform("RFFT", x.value, {DType::C64, {x.shape()[0], length / 2 + 1}}), x.type()));
    const Value z = complex_of(b, x.value, x.value);
    const Value again = part(b, Op::Imag, transform("FFT", transform("FFT", z, z.type()), z.type()));
    return rounded(b, scaled(b, again, 1 / static_cast<double>(length), 0));
  };
  auto meaning = [&](Builder& b) {
    if (!twice || length == 1) return x.value;
    return b.concatenate({b.slice_along(x.value, 1, 0, 1), b.reverse(b.slice_along(x.value, 1, 1, length), {1})}, 1);
  };
  g.add(x.with(g.either(subject, meaning)));
}

// With ones on the diagonal of a triangular matrix of whole numbers, every step of these is exact.
void add_factorisation(Generator& g) {
  const int64_t order = g.between(1, 20);
  const Item x = g.small_floats({order, g.between(1, 9)});
  const Value entries = g.small_floats({order, order}).value;
  Builder& outer = g.builder();
  const Value row = outer.iota({DType::I32, entries.shape()}, 0);
  const Value column = outer.iota(row.type(), 1);
  const Value lower = outer.select(outer.compare("GT", row, column), entries,
                                   outer.convert(outer.compare("EQ", row, column), DType::F32));
  const bool solves = g.one_in(2);
  auto subject = [&](Builder& b) {
    if (solves) {
      return b.op(Op::TriangularSolve, {lower, times(b, lower, x.value)}, x.type(),
                  {{"left_side", true}, {"lower", true}, {"transpose_a", std::string("NO_TRANSPOSE")}});
    }
    const Value factor =
        b.op(Op::Cholesky, {times(b, lower, b.transpose(lower, {1, 0}))}, lower.type(), {{"lower", true}});
    return b.select(b.compare("GE", row, column), factor, b.splat(lower.type(), 0));
  };
  g.add({g.either(subject, [&](Builder&) { return solves ? x.value : lower; }), Grade::Whole, kSmall});
}

// Each feature is its mean plus and minus 2, so that it normalises to plus and minus 1.
void add_batch_norm(Generator& g) {
  const int64_t features = g.awkward_size(40);
  const Ints shape = {2, features};
  const Value mean = g.small_floats({features}).value;
  const Value scale = g.small_floats({features}).value;
  const Value offset = g.small_floats({features}).value;
  const Op op = g.choose<Op>({Op::BatchNormInference, Op::BatchNormTraining, Op::BatchNormGrad});
  Builder& outer = g.builder();
  const Value signs = scaled(outer, outer.iota({DType::F32, shape}, 0), 2, -1);
  const Value x = outer.binary(Op::Add, outer.broadcast(mean, shape, {1}), scaled(outer, signs, 2, 0));
  const Value y = outer.binary(Op::Add, outer.binary(Op::Multiply, signs, outer.broadcast(scale, shape, {1})),
                               outer.broadcast(offset, shape, {1}));
  auto subject = [&](Builder& b) {
    const Attributes attributes = {{"epsilon", 1e-6}, {"feature_index", int64_t{1}}};
    const Value variance = b.splat(mean.type(), 4);
    const std::vector<Type> three = {x.type(), mean.type(), mean.type()};
    if (op == Op::BatchNormInference)
      return rounded(b, b.op(op, {x, scale, offset, mean, variance}, x.type(), attributes));
    if (op == Op::BatchNormTraining) return rounded(b, b.node(op, {x, scale, offset}, three, attributes)->result());
    return rounded(b, b.node(op, {x, scale, mean, variance, y}, three, attributes)->result(1));
  };
  auto meaning = [&](Builder& b) { return op == Op::BatchNormGrad ? scaled(b, scale, 2, 0) : y; };
  g.add({g.either(subject, meaning), Grade::Whole, 2 * kSmall});
}

void add_quantisation(Generator& g) {
  const Item x = g.small_floats(g.any().shape());
  Type stored(DType::I8, x.shape());
  stored.quantization = std::make_shared<Quantization>(Quantization{DType::F32, -128, 2, -1, {0.5}, {-2}});
  auto subject = [&](Builder& b) {
    return b.op(Op::UniformDequantize, {b.op(Op::UniformQuantize, {x.value}, stored)}, x.type());
  };
  g.add(x.with(g.either(subject, [&](Builder& b) { return b.binary(Op::Minimum, x.value, b.splat(x.type(), 2)); })));
}

void add_old_product(Generator& g) {
  const Ints sizes = g.shape(3, g.elements());
  const Value x = g.small_floats({sizes[0], sizes[1]}).value;
  const Value y = g.small_floats({sizes[1], sizes[2]}).value;
  const Type type(DType::F32, {sizes[0], sizes[2]});
  const Op op = g.choose<Op>({Op::Dot, Op::Einsum, Op::DynamicConv});
  auto subject = [&](Builder& b) {
    if (op == Op::Dot) return b.op(op, {x, y}, type);
    if (op == Op::Einsum) {
      const Value turned =
          b.op(Op::UnaryEinsum, {y}, {DType::F32, {sizes[2], sizes[1]}}, {{"einsum_config", std::string("ab->ba")}});
      return b.op(op, {x, turned}, type, {{"einsum_config", std::string("ik,jk->ij")}});
    }
    Attributes numbers = {{"feature_group_count", int64_t{1}}, {"batch_group_count", int64_t{1}}};
    for (const char* name : {"input_batch", "kernel_input_feature", "output_batch"})
      numbers.set(std::string(name) + "_dimension", int64_t{0});
    for (const char* name : {"input_feature", "kernel_output_feature", "output_feature"})
      numbers.set(std::string(name) + "_dimension", int64_t{1});
    for (const char* name : {"input", "kernel", "output"})
      numbers.set(std::string(name) + "_spatial_dimensions", Ints{2});
    for (const char* name : {"window_strides", "lhs_dilation", "rhs_dilation"}) numbers.set(name, Ints{1});
    numbers.set("window_reversal", Ints{0});
    auto as_image = [&](Value matrix) { return b.reshape(matrix, concatenated(matrix.shape(), {1})); };
    const Values operands = {as_image(x), as_image(y), b.splat({DType::I64, {1, 2}}, 0)};
    return b.reshape(b.op(op, operands, {DType::F32, concatenated(type.shape, {1})}, numbers), type.shape);
  };
  g.add({g.either(subject, [&](Builder& b) { return times(b, x, y); }), Grade::Whole,
         kSmall * kSmall * static_cast<double>(sizes[1])});
}

}  // namespace

void add_numerical(Generator& g) {
  g.choose<void (*)(Generator&)>(
      {add_complex, add_fft, add_factorisation, add_batch_norm, add_quantisation, add_old_product})(g);
}

}  // namespace canter::random
