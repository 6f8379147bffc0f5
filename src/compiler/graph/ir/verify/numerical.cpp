// Batch normalisation, linear algebra, Fourier transforms and random numbers.
#include "compiler/graph/ir/verify/rules.h"

namespace canter::rules {
namespace {

Types batch_norm(const Node& node) {
  const Type& x = node.operands[0].type();
  const bool gradient = node.op == Op::BatchNormGrad;
  const Type whole = x.with_shape(gradient ? common_shape(node, {node.operands[0], node.operands[4]}) : x.shape);
  Type features = x.with_shape({whole.shape[dimension(node, "feature_index", x.rank())]});
  for (size_t i = 1; i < node.operands.size(); ++i) {
    const Type& wanted = gradient && i == 4 ? whole : features;
    require(node, compatible(node.operands[i].type(), wanted), "operand {} must be a {}, found {}", i, wanted,
            node.operands[i]);
    if (&wanted == &features) features.shape = merged(features.shape, node.operands[i].shape());
  }
  if (node.op == Op::BatchNormInference) return {whole};
  return {whole, features, features};
}

void check_square(const Node& node, const Type& a) {
  require(node, a.rank() >= 2 && compatible(a.shape[a.rank() - 2], a.shape.back()),
          "it needs square matrices, found {}", a);
}

Type triangular_solve(const Node& node) {
  const Type& a = node.operands[0].type();
  const Type& b = node.operands[1].type();
  check_square(node, a);
  choice(node, "transpose_a", {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"});
  Type wanted = a;
  wanted.shape[a.rank() - (node.attributes.flag("left_side") ? 1 : 2)] = kDynamic;
  require(node, compatible(b, wanted), "b must be a {}, found {}", wanted, b);
  return b;
}

Type fft(const Node& node) {
  Type type = node.operands[0].type();
  const std::string& kind = choice(node, "fft_type", {"FFT", "IFFT", "RFFT", "IRFFT"});
  const int64_t count = std::ssize(node.attributes.ints("fft_length"));
  require(node, count >= 1 && count <= std::min<int64_t>(3, type.rank()),
          "it transforms 1 to 3 dimensions of {}, found {}", type, count);
  const Ints& lengths = sized(node, "fft_length", count, 0);
  require(node, kind == "RFFT" ? type.dtype == DType::F32 || type.dtype == DType::F64 : is_complex(type.dtype),
          "{} is not defined for {}", kind, type);
  const int64_t half = lengths.back() == 0 ? 0 : lengths.back() / 2 + 1;
  Ints wanted = lengths;
  if (kind == "IRFFT") wanted.back() = half;
  if (kind == "FFT" || kind == "IFFT") return type;
  require(node, compatible(Ints(type.shape.end() - count, type.shape.end()), wanted), "the last sizes of {} must be {}",
          type, wanted);
  type.shape.back() = kind == "RFFT" ? half : lengths.back();
  type.dtype = kind == "IRFFT" ? part_type(type.dtype) : type.dtype == DType::F32 ? DType::C64 : DType::C128;
  return type;
}

Type rng(const Node& node) {
  const Type& a = node.operands[0].type();
  require(node, a.rank() == 0 && node.operands[1].type() == a, "a and b must be scalars of one type, found {}",
          node.operands);
  require(node, choice(node, "rng_distribution", {"UNIFORM", "NORMAL"}) == "UNIFORM" || is_float(a.dtype),
          "a normal distribution needs floats, found {}", a);
  require_size_list(node, node.operands[2], node.type().rank());
  const Literal* shape = constant_of(node.operands[2]);
  return a.with_shape(shape != nullptr ? shape->integers() : node.type().shape);
}

}  // namespace

Types numerical(const Node& node) {
  const Type& x = node.operands[0].type();
  switch (node.op) {
    case Op::Cholesky: check_square(node, x); return {x};
    case Op::TriangularSolve: return {triangular_solve(node)};
    case Op::Fft: return {fft(node)};
    case Op::Rng: return {rng(node)};
    case Op::RngBitGenerator: {
      const Type& output = node.types[1];
      choice(node, "rng_algorithm", {"DEFAULT", "THREE_FRY", "PHILOX"});
      require(node, output.is_static() && !output.quantization && (is_integer(output.dtype) || is_float(output.dtype)),
              "the output must hold integers or floats in a static shape, found {}", output);
      return {x, output};
    }
    default: return batch_norm(node);
  }
}

}  // namespace canter::rules
