#include "compiler/kernel/quantised.h"

#include <algorithm>
#include <cmath>

#include "compiler/kernel/bit_fields.h"
#include "compiler/kernel/contraction.h"
#include "compiler/kernel/floats.h"
#include "compiler/kernel/index.h"

namespace canter::kernel {
namespace {

bool is_cast(Expr node) { return node.is(Kind::Cast) || node.is(Kind::UCast); }

struct Range {
  double lo, hi;

  static Range of_bits(int bits, bool is_signed) {
    return is_signed ? Range{-std::ldexp(1, bits - 1), std::ldexp(1, bits - 1) - 1} : Range{0, std::ldexp(1, bits) - 1};
  }
  bool holds(const Range& other) const { return lo <= other.lo && other.hi <= hi; }
};

Range range_of(Expr integer, bool is_signed);

// The range of what an integer op would give if it never wrapped.
std::optional<Range> unwrapped_range(Expr node, bool is_signed) {
  if (node.is(Kind::Const)) return Range{static_cast<double>(node->imm), static_cast<double>(node->imm)};
  if (const auto field = bit_field_of(node);
      field && field->place == 0 && field->bits < bits_of(node->type) && field->fill != BitField::Fill::Unknown) {
    return Range::of_bits(field->bits, field->fill == BitField::Fill::Sign);
  }
  if (is_cast(node) && !is_floating(node[0]->type)) return range_of(node[0], node.is(Kind::Cast));
  if (node.is(Kind::And) && node[1].is(Kind::Const) && node[1]->imm >= 0)
    return Range{0, static_cast<double>(node[1]->imm)};
  if (!node.is(Kind::Add) && !node.is(Kind::Sub)) return std::nullopt;
  const Range a = range_of(node[0], is_signed);
  const Range b = range_of(node[1], is_signed);
  return node.is(Kind::Add) ? Range{a.lo + b.lo, a.hi + b.hi} : Range{a.lo - b.hi, a.hi - b.lo};
}

Range range_of(Expr integer, bool is_signed) {
  const Range whole = Range::of_bits(bits_of(integer->type), is_signed);
  const std::optional<Range> range = unwrapped_range(integer, is_signed);
  return range && whole.holds(*range) ? *range : whole;
}

Expr to_float(Expr integer, bool is_signed) {
  if (integer.is(Kind::Const) && integer->imm >= 0 && integer->imm <= 255)
    return integer.pool().real(Scalar::F32, static_cast<double>(integer->imm));
  const Kind kind = is_signed ? Kind::Cast : Kind::UCast;
  if (bits_of(integer->type) < 32) return cast(make(kind, Scalar::I32, {integer}), Scalar::F32);
  return make(kind, Scalar::F32, {integer});
}

// The f32 that `node` is rounded from, if it is one that went through f16 or bf16.
Expr before_rounding(Expr node) {
  const bool is_round_trip = is_half_cast(node) && is_half(node[0]->type) && is_half_cast(node[0]);
  return is_round_trip ? node[0][0] : Expr();
}

// Whether every float format of 16 bits holds all of the node's values.
bool is_small_whole_number(Expr node) {
  return is_cast(node) && !is_floating(node[0]->type) && Range{-256, 256}.holds(range_of(node[0], node.is(Kind::Cast)));
}

class Factoring {
 public:
  Factoring(Expr code, Fidelity fidelity) : code_(code), relaxed_(fidelity == Fidelity::Relaxed) {}

  Affine of_real(Expr x) const {
    if (const Expr wide = before_rounding(x); wide && (relaxed_ || is_small_whole_number(wide))) return of_real(wide);
    if (is_cast(x) && !is_floating(x[0]->type)) return of_integer(x[0], x.is(Kind::Cast));
    const std::optional<size_t> side = varying_side(x);
    if (!side || (x.is(Kind::Div) && side != 0)) return whole(x);
    const Affine inner = of_real(x[*side]);
    const Expr other = x[1 - *side];
    if (!x.is(Kind::Mul) && !x.is(Kind::Div)) return moved(inner, other, x.is(Kind::Sub), *side);
    const Expr factor = x.is(Kind::Mul) ? other : other.like(1) / other;
    return {inner.scale * factor, inner.core, inner.offset == other.like(-0.0) ? inner.offset : inner.offset * factor};
  }

 private:
  static Affine whole(Expr x) { return {x.like(1), x, x.like(-0.0)}; }

  // `inner` as argument `side` of a sum or difference with `other`.
  static Affine moved(const Affine& inner, Expr other, bool subtracts, size_t side) {
    if (subtracts && side == 1) return {-inner.scale, inner.core, other - inner.offset};
    if (subtracts) other = other.is(Kind::Const) ? other.like(-other.real()) : -other;
    return {inner.scale, inner.core, other + inner.offset};
  }

  bool varies(Expr x) const {
    const Exprs nodes = post_order({x});
    return std::ranges::find(nodes, code_) != nodes.end();
  }

  // The one argument of an arithmetic op that depends on the code.
  std::optional<size_t> varying_side(Expr x) const {
    if (x->kind < Kind::Add || x->kind > Kind::Div || varies(x[0]) == varies(x[1])) return std::nullopt;
    return varies(x[0]) ? 0 : 1;
  }

  Affine of_integer(Expr x, bool is_signed) const {
    const std::optional<Range> range = unwrapped_range(x, is_signed);
    const bool trusted = relaxed_ && is_signed && bits_of(x->type) >= 32 && !is_cast(x);
    if (range && (trusted || Range::of_bits(bits_of(x->type), is_signed).holds(*range)) && !bit_field_of(x)) {
      if (is_cast(x)) return of_integer(x[0], x.is(Kind::Cast));
      if (const std::optional<size_t> side = varying_side(x))
        return moved(of_integer(x[*side], is_signed), to_float(x[1 - *side], is_signed), x.is(Kind::Sub), *side);
    }
    return whole(to_float(x, is_signed));
  }

  Expr code_;
  bool relaxed_;
};

// The largest array of nibbles or bytes that moves evenly with every one of `vars`.
Expr find_code(Expr factor, std::span<const Expr> vars) {
  Expr best;
  for (Expr node : post_order({factor})) {
    if (!is_load(node) || (node.is(Kind::Load) && node->type != Scalar::I8) || node->pinned) continue;
    const bool moves = std::ranges::all_of(vars, [&](Expr var) { return stride_of(node[0], var).value_or(0) > 0; });
    if (moves && (!best || LoadView(node).size > LoadView(best).size)) best = node;
  }
  return best;
}

// Then nothing can wrap that factor_weight() takes to be in range.
bool is_only_converted(Expr root, Expr integer) {
  return std::ranges::all_of(post_order({root}), [&](Expr node) {
    return std::ranges::count(node->args, integer) == 0 || (is_cast(node) && is_real(node->type));
  });
}

// The LoadNibble that an integer is, or null.
Expr nibble_in(Expr integer) {
  const std::optional<BitField> field = bit_field_of(integer);
  const bool is_whole = field && field->bits == 4 && field->place == 0 && field->fill == BitField::Fill::Zeros;
  return is_whole && field->load.is(Kind::LoadNibble) ? field->load : Expr();
}

// A code of six bits, spelled as nibble | (other nibble >> shift & 3) << 4.
struct SixBits {
  Expr joined, other, shift;
};

std::optional<SixBits> find_six_bits(Expr weight, Expr code) {
  const auto operand_of = [](Expr node, Kind kind, int64_t constant) {
    return node && node.is(kind) && node[1].is_constant(constant) ? node[0] : Expr();
  };
  for (Expr node : post_order({weight})) {
    if (!node.is(Kind::Or) || node->type != Scalar::I32) continue;
    const auto [low, high] = nibble_in(node[0]) == code ? std::pair(node[0], node[1]) : std::pair(node[1], node[0]);
    const Expr shifted = operand_of(operand_of(high, Kind::Shl, 4), Kind::And, 3);
    if (nibble_in(low) != code || !shifted || !shifted.is(Kind::Shr) || !nibble_in(shifted[0])) continue;
    const Expr shift = shifted[1];
    if (shift.is(Kind::FromIndex) && in_range(shift[0], 3).is_constant(1))
      return SixBits{node, nibble_in(shifted[0]), shift};
  }
  return std::nullopt;
}

}  // namespace

Substitution QuantisedProduct::at_step(Expr step) const {
  const Exprs digits = unflatten(step, extents_of(vars));
  Substitution substitution;
  for (size_t i = 0; i < vars.size(); ++i) substitution.set(vars[i], digits[i]);
  return substitution;
}

Expr QuantisedProduct::uniform_in(Expr value, Expr run, int64_t length) const {
  const Expr offset = value.pool().fresh_var(length);
  const Expr local = at_step(run * length + offset)(value);
  return local.uses(offset) ? Expr() : local;
}

Expr QuantisedProduct::whole_word(Expr word) const {
  const int64_t each = 32 / code_bits();
  const Expr offset = code.pool().fresh_var(each);
  const Expr first = at_step(word * each + offset)(code[0]) - offset;
  if (first.uses(offset) || !floor_mod(first, each).is_constant(0) || LoadView(code).size % each != 0) return {};
  return load(LoadView(code).buffer, Scalar::I32, LoadView(code).size / each, floor_div(first, each));
}

Stores QuantisedProduct::summing(const Stores& stores, Expr var, Expr term) const {
  const Expr sum = kernel::reduce(Kind::Add, {var}, {Reduction(reduce).inits[0]}, {term});
  Substitution replace(result(reduce, 0, Scalar::F32), result(sum, 0, Scalar::F32));
  return substitute(stores, replace);
}

std::optional<QuantisedProduct> find_quantised_product(const Kernel& kernel) {
  const std::optional<Contraction> sum = find_contraction(kernel);
  if (!sum || sum->accumulator_type() != Scalar::F32 || sum->multiply != Kind::Mul) return std::nullopt;
  if (sum->lhs->pinned || sum->rhs->pinned) return std::nullopt;

  // If both operands have codes, the larger is the weight.
  const Expr left = find_code(sum->lhs, sum->k);
  const Expr right = find_code(sum->rhs, sum->k);
  if (!left && !right) return std::nullopt;
  const bool weight_is_rhs = !left || (right && LoadView(right).size >= LoadView(left).size);
  QuantisedProduct product{.reduce = sum->reduce,
                           .activation = weight_is_rhs ? sum->lhs : sum->rhs,
                           .weight = weight_is_rhs ? sum->rhs : sum->lhs,
                           .code = weight_is_rhs ? right : left,
                           .vars = sum->k,
                           .steps = Reduction(sum->reduce).points()};
  std::ranges::sort(product.vars, std::greater(), [&](Expr var) { return stride_of(product.code[0], var); });
  for (const Axis& axis : kernel.axes) {
    Exprs& shared = product.weight.uses(axis.var) ? product.batches : product.rows;
    (product.activation.uses(axis.var) ? shared : product.columns).push_back(axis.var);
  }
  return product;
}

Affine factor_weight(Expr weight, Expr code, Fidelity fidelity) { return Factoring(code, fidelity).of_real(weight); }

std::optional<bool> sign_of_plain_code(Expr core, Expr code) {
  const std::optional<BitField> field = is_cast(core) ? bit_field_of(core[0]) : std::nullopt;
  if (!field || field->load != code || field->first != 0 || field->place != 0) return std::nullopt;
  if (field->bits != (code.is(Kind::Load) ? 8 : 4) || field->fill == BitField::Fill::Unknown) return std::nullopt;
  const bool is_signed = field->fill == BitField::Fill::Sign;
  return is_signed && core.is(Kind::UCast) ? std::nullopt : std::optional(is_signed);
}

Expr BlockWeights::bytes_of_nibbles(Expr parity) const {
  const Expr low = binary(Kind::Shr, codes, from_index(parity * 4, Scalar::I32)) & kLowNibbles;
  return upper ? low | (binary(Kind::Shl, upper, from_index(-parity * 4 + 4, Scalar::I32)) & 0x30303030) : low;
}

std::optional<int> BlockWeights::zero_point() const {
  if (offset == offset.like(-0.0)) return 0;
  const int middle = 1 << (all_bits() - 1);
  return offset == scale * scale.like(-middle) ? std::optional(middle) : std::nullopt;
}

std::optional<BlockWeights> find_block_weights(const QuantisedProduct& product, int64_t block_steps) {
  Pool& pool = product.code.pool();
  const std::optional<SixBits> six = find_six_bits(product.weight, product.code);
  const Expr formula = six ? Substitution(six->joined, product.code)(product.weight) : product.weight;
  const Affine weight = factor_weight(formula, product.code, Fidelity::Relaxed);
  const std::optional<bool> is_signed = sign_of_plain_code(weight.core, product.code);
  if (!is_signed || product.steps % block_steps != 0) return std::nullopt;
  const int bits = product.code_bits();
  const int64_t each = 32 / bits;
  BlockWeights weights{.bits = bits,
                       .block_steps = block_steps,
                       .word = pool.fresh_var(product.steps / each),
                       .block = pool.fresh_var(product.steps / block_steps)};
  weights.scale = product.uniform_in(weight.scale, weights.block, block_steps);
  weights.offset = product.uniform_in(weight.offset, weights.block, block_steps);
  if (!weights.scale || !weights.offset) return std::nullopt;

  if (six) {
    QuantisedProduct other = product;
    other.code = six->other;
    const Expr word = other.whole_word(weights.word);
    const Expr shift = product.uniform_in(six->shift, weights.word, each);
    if (!word || !shift || *is_signed || !is_only_converted(product.weight, six->joined)) return std::nullopt;
    weights.upper = binary(Kind::Shr, word, shift);
  }
  weights.codes = product.whole_word(weights.word);
  if (!weights.codes) {
    weights.codes = pool.constant(Scalar::I32, 0);
    for (int64_t i = 0; i < each; ++i) {
      const Expr code = product.at_step(weights.word * each + i)(product.code);
      weights.codes = weights.codes | (unsigned_cast(code, Scalar::I32) << (i * bits));
    }
  }
  if (*is_signed) {
    weights.codes = weights.codes ^ weights.codes.like_bits(bits == 4 ? 0x88888888 : 0x80808080);
    weights.offset = weights.scale * weights.scale.like(bits == 4 ? -8 : -128) + weights.offset;
  }
  return weights;
}

}  // namespace canter::kernel
