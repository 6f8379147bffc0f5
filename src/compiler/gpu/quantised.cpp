// schedule_quantised_gemv(). A scale and a zero point are factored out of the sum over the codes that share them, and
// schedule_teams() does what is left:
//
//   for each word of codes:  sum += scale * (codes . activations) + offset * (sum of those activations)
//
// With int8 activations, each workgroup first rounds all of them into shared memory, which costs less than a launch
// would. An invocation then takes a block of 32 codes at a time, in integer dot products.
#include "compiler/kernel/quantised.h"

#include <cmath>

#include "compiler/gpu/parallel.h"
#include "compiler/kernel/index.h"
#include "support/dtype.h"

namespace canter::gpu {
namespace {

using kernel::BlockWeights;
using kernel::kBlockSteps;
using kernel::Kernel;
using kernel::QuantisedProduct;
using kernel::Substitution;

constexpr int64_t kFewestSteps = 128;
constexpr int64_t kFewestColumns = 64;  // To pay for rounding the activations.
constexpr int64_t kWordNibbles = 8;

// A plain code as the number that it is, in the form that the emitter converts fastest.
Expr plain_core(Expr core, Expr code) {
  const std::optional<bool> is_signed = sign_of_plain_code(core, code);
  if (!is_signed || !code.is(Kind::LoadNibble) || *is_signed) return core;
  return cast(code, Scalar::F32);
}

std::optional<Shader> in_floats(Kernel kernel, const QuantisedProduct& product, const Target& target) {
  const int64_t run = product.code_bits() == 4 ? kWordNibbles : kWidestAccess;
  if (product.steps % run != 0) return std::nullopt;
  const Expr word = kernel.pool->fresh_var(product.steps / run);
  const kernel::Affine weight = factor_weight(product.weight, product.code, kernel::Fidelity::Exact);
  const Expr scale = product.uniform_in(weight.scale, word, run);
  const Expr offset = product.uniform_in(weight.offset, word, run);
  if (!scale || !offset) return std::nullopt;

  const Expr core = plain_core(weight.core, product.code);
  Expr dot;
  Expr activations = scale.like(-0.0);
  for (int64_t i = 0; i < run; ++i) {
    Substitution at = product.at_step(word * run + i);
    dot = dot ? mul_add(at(core), at(product.activation), dot) : at(core) * at(product.activation);
    activations = at(product.activation) + activations;
  }
  const Expr term = offset == offset.like(-0.0) ? dot * scale : mul_add(dot, scale, offset * activations);
  kernel.stores = product.summing(kernel.stores, word, term);
  return schedule_teams(kernel, target);
}

// The rounded activations in shared memory. A block's bytes are two vectors, in two planes, so that neighbouring
// invocations read neighbouring vectors. A third plane has each block's scale, and its sum.
class RoundedActivations {
 public:
  RoundedActivations(const Kernel& kernel, const QuantisedProduct& product)
      : product_(product),
        array_(kernel.buffer_count),
        blocks_(canter::product(kernel::extents_of(product.rows)) * product.steps / kBlockSteps) {}

  int64_t words() const { return 10 * blocks_; }

  // These take a block's number among those of all rows.
  Expr bytes(Expr block, int64_t word) const { return read(bytes_place(block, word)); }
  Expr scale(Expr block) const { return bitcast(read(scale_place(block)), Scalar::F32); }
  Expr sum(Expr block) const { return bitcast(read(scale_place(block) + 1), Scalar::F32); }

  void add_rounding(Shader& shader) const {
    kernel::Pool& pool = *shader.pool;
    shader.add_vectors(Scalar::I32, words());
    const Expr trip = loop_var(pool, kernel::ceil_div(blocks_, shader.invocation.extent()));
    const Expr number = trip * shader.invocation.extent() + shader.invocation;
    const Expr block = pool.fresh_var(product_.steps / kBlockSteps);
    Exprs vars = product_.rows;
    vars.push_back(block);
    Block body;
    const Expr exists = Shader::bind(vars, number, body);
    body.push_back({.stores = round_block(block, number, exists)});
    append(shader.body, {{.form = Statement::Form::Group, .bodies = {for_all(trip, std::move(body))}}, barrier()});
  }

 private:
  Expr bytes_place(Expr block, int64_t word) const { return (block + word / 4 * blocks_) * 4 + word % 4; }
  Expr scale_place(Expr block) const { return block * 2 + 8 * blocks_; }
  Expr read(Expr place) const { return load(array_, Scalar::I32, words(), place); }

  // The step whose activation is a byte of a word. Nibbles come out of their word as its even ones and its odd ones.
  int64_t step_of(int64_t word, int64_t byte) const {
    return product_.code_bits() == 8 ? 4 * word + byte : word / 2 * kWordNibbles + 2 * byte + word % 2;
  }

  kernel::Stores round_block(Expr block, Expr number, Expr exists) const {
    const Expr zero = block.pool().real(Scalar::F32, 0);
    Exprs activations;
    Expr largest_bits = bits(zero);  // As integers, a NaN is larger than any number.
    for (int64_t i = 0; i < kBlockSteps; ++i) {
      activations.push_back(product_.at_step(block * kBlockSteps + i)(product_.activation));
      largest_bits = binary(Kind::UMax, largest_bits, bits(activations.back()) & INT32_MAX);
    }
    const Expr largest = bitcast(largest_bits, Scalar::F32);
    const Expr inverse = select(largest > zero.like(0x1p-120), zero.like(127) / largest, zero);

    // Adding this rounds a small number to a whole one, in the lowest bits. The scale carries a NaN or an infinity.
    const Expr shifter = zero.like(0x1.8p23);
    kernel::Stores stores;
    Exprs quads;
    for (int64_t word = 0; word < kBlockSteps / 4; ++word) {
      Exprs parts;
      for (int64_t byte = 0; byte < 4; ++byte)
        parts.push_back(cast(bits(activations[step_of(word, byte)] * inverse + shifter), Scalar::I8));
      stores.push_back({array_, bytes_place(number, word), pack_word(parts), exists});
      quads.insert(quads.end(), {largest_bits.like_bits(0x01010101), stores.back().value});
    }
    const Expr step = select(largest < zero.like(INFINITY), largest * zero.like(1.0 / 127), zero.like(NAN));
    const Expr total = cast(make(Kind::SumQuads, Scalar::I32, quads, 1), Scalar::F32) * step;
    stores.push_back({array_, scale_place(number), bits(step), exists});
    stores.push_back({array_, scale_place(number) + 1, bits(total), exists});
    return stores;
  }

  const QuantisedProduct& product_;
  int array_;
  int64_t blocks_;
};

std::optional<Shader> in_integers(Kernel kernel, const QuantisedProduct& product, const Target& target) {
  constexpr int64_t kTeamsBytes = 4096;  // Of shared memory, for exchanging sums.
  const RoundedActivations rounded(kernel, product);
  const std::optional<BlockWeights> weights = find_block_weights(product);
  if (!weights || weights->upper || !product.whole_word(weights->word) ||
      4 * rounded.words() + kTeamsBytes > target.gpu.shared_bytes)
    return std::nullopt;

  Exprs vars = product.rows;
  vars.push_back(weights->block);
  const Expr number = kernel::flatten(*kernel.pool, vars, kernel::extents_of(vars));
  const int64_t words = kBlockSteps * weights->bits / 32;
  Exprs quads;
  for (int64_t i = 0; i < words; ++i) {
    const Expr codes = Substitution(weights->word, weights->block * words + i)(weights->codes);
    if (weights->bits == 8) {
      quads.insert(quads.end(), {codes, rounded.bytes(number, i)});
    } else {
      quads.insert(quads.end(), {codes & 0x0F0F0F0F, rounded.bytes(number, 2 * i), (codes >> 4) & 0x0F0F0F0F,
                                 rounded.bytes(number, 2 * i + 1)});
    }
  }
  const Expr dot = cast(make(Kind::SumQuads, Scalar::I32, quads, weights->bits), Scalar::F32);
  const Expr term = mul_add(dot * rounded.scale(number), weights->scale, weights->offset * rounded.sum(number));
  kernel.stores = product.summing(kernel.stores, weights->block, term);
  return schedule_teams(kernel, target, [&](Shader& shader) { rounded.add_rounding(shader); });
}

}  // namespace

std::optional<Shader> schedule_quantised_gemv(const Kernel& kernel, const Target& target, WordBuffers buffers) {
  const std::optional<QuantisedProduct> found = find_quantised_product(kernel);
  if (!found || found->steps < kFewestSteps) return std::nullopt;
  const bool rounds = target.int8_activations && target.gpu.int8_dots && found->batches.empty() &&
                      product(kernel::extents_of(found->columns)) >= kFewestColumns &&
                      buffers.contains(found->code->imm);
  std::optional<Shader> shader = rounds ? in_integers(kernel, *found, target) : std::nullopt;
  return shader ? shader : in_floats(kernel, *found, target);
}

}  // namespace canter::gpu
