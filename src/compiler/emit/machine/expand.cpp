#include "compiler/emit/machine/expand.h"

#include <algorithm>

#include "compiler/kernel/floats.h"
#include "compiler/kernel/index.h"
#include "compiler/kernel/math.h"

namespace canter::cpu {
namespace {

// Schedules unpack the nibbles in their stores. This is for one that is elsewhere, such as in a scatter's condition.
Expr expand_nibble(Expr node) {
  const LoadView view(node);
  const Expr byte = load(view.buffer, Scalar::I8, (view.size + 1) / 2, floor_div(view.index, 2), view.is_written);
  return binary(Kind::Shr, unsigned_cast(byte, Scalar::I32), from_index(floor_mod(view.index, 2) * 4, Scalar::I32)) &
         15;
}

// Number `which` of a word of such numbers, in the type that it is summed in.
Expr member(Expr word, DType dtype, int64_t which) {
  const int64_t width = bit_width(dtype);
  if (dtype == DType::BF16) return bitcast(which == 0 ? word << 16 : word & -0x10000, Scalar::F32);
  if (is_unsigned(dtype)) return (word >> which * width) & ((int64_t{1} << width) - 1);
  return signed_shift(word << (32 - (which + 1) * width), 32 - width);
}

Expr add_products(const DotInstruction& dot, Expr a, Expr b, Expr sum) {
  for (int which = 0; which < dot.k; ++which) sum = member(a, dot.lhs, which) * member(b, dot.rhs, which) + sum;
  return sum;
}

Expr expand_dot(const Target& target, Expr node) {
  const bool fills_vector = node->lanes == target.lanes(node->type);
  if (!node.is(Kind::SumQuads)) {
    const DotInstruction dot = instruction_for(node);
    if (fills_vector && target.has(dot)) return {};
    return add_products(dot, node[0], node[1], node->args.size() > 2 ? node[2] : node.like(0));
  }
  const bool fits_16_bits = ((int64_t{1} << node->imm) - 1) * INT8_MAX * std::ssize(node->args) <= INT16_MAX;
  if (fills_vector && (node->imm <= target.dot_code_bits() || (fits_16_bits && target.has(kDotU4)))) return {};
  Expr sum = node.like(0);
  for (size_t i = 0; i < node->args.size(); i += 2) sum = add_products(kDotU8, node[i], node[i + 1], sum);
  return sum;
}

// Whether the node adds something to its last argument.
bool accumulates(Expr node) {
  const bool is_dot = node->kind >= Kind::MulPairs && node->kind <= Kind::MulMatrices;
  return is_dot || node.is(Kind::MulAdd) || (node.is(Kind::Add) && !is_real(node->type));
}

}  // namespace

Expr expand_for(const Target& target, Expr node) {
  switch (node->kind) {
    case Kind::Math: return kernel::expand_math(node, target.cpu.has_fma);
    case Kind::Scale:
      return target.cpu.has_avx512 && node->lanes == target.lanes(node->type) ? Expr() : kernel::expand_scale(node);
    case Kind::LoadNibble: return expand_nibble(node);
    case Kind::WideMul: return kernel::expand_wide_mul(node);
    case Kind::MulPairs:
    case Kind::MulQuads:
    case Kind::SumQuads: return expand_dot(target, node);
    case Kind::Cast: {
      const bool is_native =
          target.cpu.has_f16_conversions && (node->type == Scalar::F16 || node[0]->type == Scalar::F16);
      return is_half_cast(node) && !is_native ? expand_half_cast(node) : Expr();
    }
    default: return {};
  }
}

bool narrows_by_instruction(const Target& target, Expr node) {
  return node.is(Kind::Cast) && node->type == Scalar::BF16 && node[0]->type == Scalar::F32 &&
         target.cpu.has_bf16_narrowing && node->lanes == target.lanes(Scalar::F32);
}

DotInstruction instruction_for(Expr node) {
  return dot_instruction(node->kind, node->type, node->imm, node.is(Kind::MulMatrices) ? kArmMatrixWords : 1);
}

Exprs accumulations_of(Expr fold) {
  Exprs steps;
  for (Expr next : fold->args.subspan(fold->args.size() / 2 + 1)) {
    for (; accumulates(next); next = next->args.back()) {
      if (next.uses(fold[0])) steps.push_back(next);
    }
  }
  std::ranges::sort(steps, {}, [](Expr step) { return step->id; });
  return steps;
}

}  // namespace canter::cpu
