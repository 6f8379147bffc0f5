// make(): the rules that simplify an expression as it is built. None changes a result's bits.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "compiler/kernel/expr.h"
#include "compiler/kernel/index.h"
#include "support/error.h"

namespace canter::kernel {
namespace {

using Args = std::span<const Expr>;

uint64_t unsigned_value(Expr constant) {
  return static_cast<uint64_t>(constant->imm) & (~uint64_t{0} >> (64 - bits_of(constant->type)));
}

Expr make_index(Kind kind, Args args, int64_t imm, std::span<const int64_t> ints) {
  Linear sum(args[0].pool());
  switch (kind) {
    case Kind::FloorDiv: return floor_div(args[0], imm);
    case Kind::FloorMod: return floor_mod(args[0], imm);
    case Kind::Min: return min_index(args[0], args[1]);
    case Kind::Max: return max_index(args[0], args[1]);
    case Kind::ToIndex:
      if (const Expr known = as_index(args[0])) return clamp_index(known, ints[0], ints[1]);
      return sum.pool->intern(kind, Scalar::Index, args, imm, ints);
    case Kind::Sum:
      sum.constant = imm;
      for (size_t i = 0; i < args.size(); ++i) sum.add(args[i], ints[i]);
      break;
    case Kind::Add:
    case Kind::Sub:
      sum.add(args[0], 1);
      sum.add(args[1], kind == Kind::Add ? 1 : -1);
      break;
    case Kind::Neg: sum.add(args[0], -1); break;
    default:
      expect(kind == Kind::Mul && args[1].is(Kind::Const), "an index is multiplied by a constant");
      sum.add(args[0], args[1]->imm);
  }
  return sum.build();
}

Expr fold_integers(Kind kind, Expr a, Expr b) {
  const uint64_t x = unsigned_value(a);
  const uint64_t y = unsigned_value(b);
  auto value = [&](uint64_t folded) { return a.like_bits(static_cast<int64_t>(folded)); };
  auto truth = [&](bool folded) { return a.pool().boolean(folded); };
  const bool shifts = y < static_cast<uint64_t>(bits_of(a->type));
  switch (kind) {
    case Kind::Add: return value(x + y);
    case Kind::Sub: return value(x - y);
    case Kind::Mul: return value(x * y);
    case Kind::And: return value(x & y);
    case Kind::Or: return value(x | y);
    case Kind::Xor: return value(x ^ y);
    case Kind::Min: return a->imm < b->imm ? a : b;
    case Kind::Max: return a->imm < b->imm ? b : a;
    case Kind::UMin: return x < y ? a : b;
    case Kind::UMax: return x < y ? b : a;
    case Kind::Shl: return value(shifts ? x << y : 0);
    case Kind::Shr: return value(shifts ? x >> y : 0);
    case Kind::Sar: return value(a->imm >> (shifts ? y : 63));
    case Kind::Eq: return truth(x == y);
    case Kind::Ne: return truth(x != y);
    case Kind::Lt: return truth(a->imm < b->imm);
    case Kind::Le: return truth(a->imm <= b->imm);
    case Kind::ULt: return truth(x < y);
    case Kind::ULe: return truth(x <= y);
    default: return {};
  }
}

// Integer arithmetic on iotas stays index arithmetic, so that a gather by it is a plain strided load.
Expr fold_indices(Kind kind, Scalar type, Expr a, Expr b) {
  const bool by_constant = b.is(Kind::Const);
  const bool divides = by_constant && b->imm > 0 && a->lo >= 0;
  Expr index;
  if (kind == Kind::Add || kind == Kind::Sub || kind == Kind::Min || kind == Kind::Max) index = binary(kind, a, b);
  if (kind == Kind::Mul && by_constant) index = a * b;
  if ((kind == Kind::Div || kind == Kind::UDiv) && divides) index = floor_div(a, b->imm);
  if ((kind == Kind::Rem || kind == Kind::URem) && divides) index = floor_mod(a, b->imm);
  if (index) return from_index(index, type);

  const Expr gap = a - b;
  const bool apart = gap->lo > 0 || gap->hi < 0;
  if (kind == Kind::Lt && (gap->hi < 0 || gap->lo >= 0)) return a.pool().boolean(gap->hi < 0);
  if (kind == Kind::Le && (gap->hi <= 0 || gap->lo > 0)) return a.pool().boolean(gap->hi <= 0);
  if ((kind == Kind::Eq || kind == Kind::Ne) && apart) return a.pool().boolean(kind == Kind::Ne);
  return {};
}

Expr drop_identity(Kind kind, Expr a, Expr b) {
  const Expr ones = b.like_bits(-1);
  switch (kind) {
    case Kind::Add:
    case Kind::Sub:
    case Kind::Xor:
    case Kind::Shl:
    case Kind::Shr:
    case Kind::Sar: return b->imm == 0 ? a : Expr();
    case Kind::Div:
    case Kind::UDiv: return b->imm == 1 ? a : Expr();
    case Kind::Mul: return b->imm == 0 ? b : (b->imm == 1 ? a : Expr());
    case Kind::And: return b->imm == 0 ? b : (b == ones ? a : Expr());
    case Kind::Or: return b->imm == 0 ? a : (b == ones ? b : Expr());
    default: return {};
  }
}

Expr simplify_reals(Kind kind, Expr a, Expr b) {
  if (!b.is(Kind::Const)) return {};
  int exponent = 0;
  const bool power_of_two = std::abs(std::frexp(b.real(), &exponent)) == 0.5 && std::abs(exponent) < 100;
  if (kind == Kind::Div && power_of_two) return a * b.like(1 / b.real());
  if (kind == Kind::Mul && b.real() == 1) return a;
  if (kind == Kind::Add && b == b.like(-0.0)) return a;
  return {};
}

Expr simplify_binary(Kind kind, Scalar type, Expr a, Expr b) {
  const bool commutes =
      kind == Kind::Add || kind == Kind::Mul || kind == Kind::And || kind == Kind::Or || kind == Kind::Xor;
  if (commutes && a.is(Kind::Const) && !b.is(Kind::Const)) return make(kind, type, {b, a});
  if (is_real(a->type)) return simplify_reals(kind, a, b);
  if (a.is(Kind::Const) && b.is(Kind::Const)) {
    if (const Expr folded = fold_integers(kind, a, b)) return folded;
  }
  if (a.is(Kind::FromIndex) || b.is(Kind::FromIndex)) {
    const Expr x = as_index(a);
    const Expr y = as_index(b);
    if (const Expr folded = x && y ? fold_indices(kind, type, x, y) : Expr()) return folded;
  }
  // Cutting a word down to its upper half and widening that again, as rounding to bf16 does, only clears the lower.
  if (kind == Kind::Shl && type == Scalar::I32 && b.is_constant(16) && a.is(Kind::UCast) && a[0]->type == Scalar::I16) {
    const Expr half = a[0];
    if (half.is(Kind::Cast) && half[0].is(Kind::Shr) && half[0][1] == b) return half[0][0] & -0x10000;
  }
  if (a == b && (kind == Kind::And || kind == Kind::Or)) return a;
  return b.is(Kind::Const) ? drop_identity(kind, a, b) : Expr();
}

Expr simplify_cast(Kind kind, Scalar type, Expr x) {
  if (x->type == type) return x;
  Pool& pool = x.pool();
  if (kind == Kind::Bitcast) {
    if (x.is(Kind::Const)) return pool.constant(type, x->imm);
    return x.is(Kind::Bitcast) ? bitcast(x[0], type) : Expr();
  }
  if (x->type == Scalar::BF16 && x.is(Kind::Const)) return pool.constant(type, x->imm << 16);  // Keeps a NaN's bits.
  if (is_floating(x->type)) return x.is(Kind::Const) && is_real(type) ? pool.real(type, x.real()) : Expr();
  const Expr index = as_index(x);
  const bool keeps_value = index && (kind == Kind::Cast || index->lo >= 0);
  if (is_real(type)) {
    return keeps_value && x.is(Kind::Const) ? pool.real(type, static_cast<double>(x->imm)) : Expr();
  }
  if (x.is(Kind::Const)) {
    return pool.constant(type, kind == Kind::Cast ? x->imm : static_cast<int64_t>(unsigned_value(x)));
  }
  if (keeps_value) return from_index(index, type);
  const bool widened = (x.is(Kind::Cast) || x.is(Kind::UCast)) && !is_floating(x[0]->type);
  if (widened && x[0]->type == type && bits_of(type) < bits_of(x->type)) return x[0];
  return {};
}

Expr simplify(Kind kind, Scalar type, Args args, int64_t imm, std::span<const int64_t> ints) {
  const Expr x = args[0];
  if ((kind >= Kind::Add && kind <= Kind::Sar) || (kind >= Kind::Eq && kind <= Kind::ULe)) {
    return simplify_binary(kind, type, x, args[1]);
  }
  switch (kind) {
    case Kind::InRange: return in_range(x, imm);
    case Kind::FromIndex: return x.is(Kind::Const) ? x.pool().constant(type, x->imm) : Expr();
    case Kind::Cast:
    case Kind::UCast:
    case Kind::Bitcast: return simplify_cast(kind, type, x);
    case Kind::Select:
      if (x.is(Kind::Const)) return args[x->imm != 0 ? 1 : 2];
      return args[1] == args[2] ? args[1] : Expr();
    case Kind::Load:
    case Kind::LoadNibble: return x->hi < 0 || x->lo >= ints[0] ? x.pool().constant(type, 0) : Expr();
    default: return {};
  }
}

}  // namespace

Expr make(Kind kind, Scalar type, std::span<const Expr> args, int64_t imm, std::span<const int64_t> ints) {
  if (type == Scalar::Index) return make_index(kind, args, imm, ints);
  if (const Expr simpler = simplify(kind, type, args, imm, ints)) return simpler;
  return args[0].pool().intern(kind, type, args, imm, ints);
}

}  // namespace canter::kernel
