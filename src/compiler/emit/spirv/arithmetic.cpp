#include "compiler/emit/spirv/arithmetic.h"

#include <spirv/unified1/GLSL.std.450.h>

#include <bit>
#include <cmath>
#include <limits>

#include "compiler/kernel/floats.h"
#include "compiler/kernel/index.h"
#include "compiler/kernel/math.h"
#include "compiler/kernel/portable_math.h"
#include "support/error.h"

namespace canter::gpu {
namespace {

using kernel::Expr;
using kernel::Kind;
using kernel::Scalar;

// Vulkan's minimum and maximum may drop a NaN, and take the zeros as equal.
Expr real_extreme(Kind kind, Expr a, Expr b) {
  const Expr tie = bitcast(kind == Kind::Max ? bits(a) & bits(b) : bits(a) | bits(b), a->type);
  const Expr first = (kind == Kind::Max ? a > b : a < b) | is_nan(a);
  return select(equal(a, b), tie, select(first, a, b));
}

// Vulkan counts the bits of 32-bit words only.
Expr count_by_words(Expr node) {
  const Expr x = node[0];
  const Expr low = unsigned_cast(x, Scalar::I32);
  const Expr count = unary(node->kind, low);
  if (x->type != Scalar::I64) return cast(node.is(Kind::Clz) ? count - (32 - bits_of(x->type)) : count, x->type);
  const Expr high = cast(x >> 32, Scalar::I32);
  const Expr both = unary(node->kind, high) + count;
  return cast(node.is(Kind::Clz) ? select(equal(high, high.like(0)), both, unary(Kind::Clz, high)) : both, x->type);
}

// Mesa 22.3 gets the signed order of a constant and a sign-extended word wrong.
Expr compare_without_sign(Expr node) {
  const Expr top = node[0].like_bits(INT64_MIN);
  return compare(node.is(Kind::Lt) ? Kind::ULt : Kind::ULe, node[0] ^ top, node[1] ^ top);
}

bool is_real_zero(Expr x) { return x.is(Kind::Const) && is_real(x->type) && x.real() == 0; }

// Drivers take a product with a constant zero for zero, and a quotient by it for undefined. Mesa then drops the store.
Expr without_constant_zero(Expr node) {
  const Expr a = node[0];
  const Expr b = node[1];
  if (!is_real_zero(a) && !is_real_zero(b)) return {};
  const Expr nan = a.like(std::numeric_limits<double>::quiet_NaN());
  const Expr zero = bitcast((bits(a) ^ bits(b)) & bits(a.like(-0.0)), a->type);
  if (node.is(Kind::Mul)) {
    const Expr other = is_real_zero(a) ? b : a;
    return select(is_nan(other - other), nan, zero);
  }
  if (is_real_zero(a)) return select(equal(b, a) | is_nan(b), nan, zero);
  return a * a.like(std::copysign(std::numeric_limits<double>::infinity(), b.real()));
}

class Arithmetic {
 public:
  Arithmetic(Assembler& out, Expr node, const Words& args)
      : out_(out),
        node_(node),
        args_(args),
        from_(node[0]->type),
        type_(out.type_of(node->type)),
        a_(args[0]),
        b_(args.back()) {}

  Id emit() {
    switch (node_->kind) {
      case Kind::Select: return op(spv::OpSelect, args_);
      case Kind::Bitcast: return bits_of(from_) == 16 ? a_ : op(spv::OpBitcast, args_);
      case Kind::Sum: return sum();
      case Kind::FloorDiv:
      case Kind::FloorMod: return divide_index();
      case Kind::InRange: return op(spv::OpULessThan, {a_, number(node_->imm)});
      case Kind::ToIndex:
      case Kind::FromIndex:
      case Kind::Cast: return convert(true);
      case Kind::UCast: return convert(false);
      default: return from_ == Scalar::Bool ? logical() : (is_real(from_) ? real() : integer());
    }
  }

 private:
  Id op(spv::Op code, const Words& operands) { return out_.instruction(code, type_, operands); }
  Id number(int64_t value) { return out_.constant(from_, value); }
  Id wrapped(Id x) { return sign_extended(out_, x, node_->type); }
  Id without_sign(Id x) {
    if (bits_of(from_) >= 32) return x;
    return out_.instruction(spv::OpBitwiseAnd, out_.type_of(from_), {x, number((int64_t{1} << bits_of(from_)) - 1)});
  }
  // The driver may not fuse or reorder it.
  Id exact(Id x) {
    out_.annotate(spv::OpDecorate, {x, spv::DecorationNoContraction});
    return x;
  }
  Id truth(spv::Op code, const Words& operands) { return out_.instruction(code, out_.type_of(Scalar::Bool), operands); }

  Id sum() {
    Id total = node_->imm == 0 ? 0 : number(node_->imm);
    for (size_t i = 0; i < args_.size(); ++i) {
      const Id term = node_->ints[i] == 1 ? args_[i] : op(spv::OpIMul, {args_[i], number(node_->ints[i])});
      total = total == 0 ? term : op(spv::OpIAdd, {total, term});
    }
    return total;
  }

  Id divide_index() {
    const int64_t divisor = node_->imm;
    const bool divides = node_.is(Kind::FloorDiv);
    if (std::has_single_bit(static_cast<uint64_t>(divisor))) {
      return divides
                 ? op(spv::OpShiftRightArithmetic, {a_, out_.word(std::countr_zero(static_cast<uint64_t>(divisor)))})
                 : op(spv::OpBitwiseAnd, {a_, number(divisor - 1)});
    }
    // Whole multiples of the divisor make the dividend positive.
    const int64_t multiples = std::max<int64_t>(-kernel::floor_div(node_[0]->lo, divisor), 0);
    const Id x = multiples > 0 ? op(spv::OpIAdd, {a_, number(multiples * divisor)}) : a_;
    const Id result = op(divides ? spv::OpUDiv : spv::OpUMod, {x, number(divisor)});
    return divides && multiples > 0 ? op(spv::OpISub, {result, number(multiples)}) : result;
  }

  Id convert(bool has_sign) {
    const Scalar to = node_->type;
    if (from_ == Scalar::Bool)
      return op(spv::OpSelect, {a_, out_.constant(to, node_.like(has_sign ? -1 : 1)->imm), out_.constant(to, 0)});
    if (is_real(from_))
      return is_real(to) ? exact(op(spv::OpFConvert, {a_}))
                         : wrapped(op(has_sign ? spv::OpConvertFToS : spv::OpConvertFToU, {a_}));
    if (to == Scalar::Bool)
      return op(spv::OpINotEqual,
                {out_.instruction(spv::OpBitwiseAnd, out_.type_of(from_), {a_, number(1)}), number(0)});
    Id x = has_sign ? a_ : without_sign(a_);
    if (is_real(to)) return op(has_sign ? spv::OpConvertSToF : spv::OpConvertUToF, {x});
    if (out_.held_bits(from_) != out_.held_bits(to)) x = op(has_sign ? spv::OpSConvert : spv::OpUConvert, {x});
    return bits_of(to) < bits_of(from_) ? wrapped(x) : x;
  }

  Id logical() {
    switch (node_->kind) {
      case Kind::And:
      case Kind::UMin: return op(spv::OpLogicalAnd, args_);
      case Kind::Or:
      case Kind::UMax: return op(spv::OpLogicalOr, args_);
      case Kind::Xor:
      case Kind::Ne: return op(spv::OpLogicalNotEqual, args_);
      case Kind::Eq: return op(spv::OpLogicalEqual, args_);
      case Kind::ULt: return op(spv::OpLogicalAnd, {op(spv::OpLogicalNot, {a_}), b_});
      case Kind::ULe: return op(spv::OpLogicalOr, {op(spv::OpLogicalNot, {a_}), b_});
      default: fail(ErrorKind::Internal, "no SPIR-V for bool op {}", static_cast<int>(node_->kind));
    }
  }

  Id real() {
    switch (node_->kind) {
      case Kind::Add: return exact(op(spv::OpFAdd, args_));
      case Kind::Sub: return exact(op(spv::OpFSub, args_));
      case Kind::Mul: return exact(op(spv::OpFMul, args_));
      case Kind::Div: return exact(op(spv::OpFDiv, args_));
      case Kind::Neg: return exact(op(spv::OpFNegate, args_));
      case Kind::Abs: return out_.extended(GLSLstd450FAbs, type_, args_);
      case Kind::Sqrt: return exact(out_.extended(GLSLstd450Sqrt, type_, args_));
      case Kind::Floor: return out_.extended(GLSLstd450Floor, type_, args_);
      case Kind::Ceil: return out_.extended(GLSLstd450Ceil, type_, args_);
      case Kind::Trunc: return out_.extended(GLSLstd450Trunc, type_, args_);
      case Kind::RoundEven: return out_.extended(GLSLstd450RoundEven, type_, args_);
      case Kind::MulAdd: return exact(out_.extended(GLSLstd450Fma, type_, args_));
      case Kind::Eq: return exact(op(spv::OpFOrdEqual, args_));
      case Kind::Ne: return a_ == b_ ? op(spv::OpIsNan, {a_}) : exact(op(spv::OpFUnordNotEqual, args_));
      case Kind::Lt: return exact(op(spv::OpFOrdLessThan, args_));
      case Kind::Le: return exact(op(spv::OpFOrdLessThanEqual, args_));
      default: fail(ErrorKind::Internal, "no SPIR-V for float op {}", static_cast<int>(node_->kind));
    }
  }

  // Dividing by 0, or the least number by -1, is undefined. So is a remainder of negative numbers.
  Id divide(bool has_sign, bool remainder) {
    const Id a = has_sign ? a_ : without_sign(a_);
    const Id b = has_sign ? b_ : without_sign(b_);
    const Id traps = has_sign ? truth(spv::OpULessThanEqual, {op(spv::OpIAdd, {b, number(1)}), number(1)})
                              : truth(spv::OpIEqual, {b, number(0)});
    const Id divisor = op(spv::OpSelect, {traps, number(1), b});
    const Id quotient = op(has_sign ? spv::OpSDiv : spv::OpUDiv, {a, divisor});
    return wrapped(remainder ? op(spv::OpISub, {a, op(spv::OpIMul, {quotient, divisor})}) : quotient);
  }

  // Sign-extended numbers keep their unsigned order too.
  Id integer() {
    switch (node_->kind) {
      case Kind::Add: return wrapped(op(spv::OpIAdd, args_));
      case Kind::Sub: return wrapped(op(spv::OpISub, args_));
      case Kind::Mul: return wrapped(op(spv::OpIMul, args_));
      case Kind::Div: return divide(true, false);
      case Kind::UDiv: return divide(false, false);
      case Kind::Rem: return divide(true, true);
      case Kind::URem: return divide(false, true);
      case Kind::Min: return out_.extended(GLSLstd450SMin, type_, args_);
      case Kind::Max: return out_.extended(GLSLstd450SMax, type_, args_);
      case Kind::UMin: return out_.extended(GLSLstd450UMin, type_, args_);
      case Kind::UMax: return out_.extended(GLSLstd450UMax, type_, args_);
      case Kind::And: return op(spv::OpBitwiseAnd, args_);
      case Kind::Or: return op(spv::OpBitwiseOr, args_);
      case Kind::Xor: return op(spv::OpBitwiseXor, args_);
      case Kind::Shl: return wrapped(op(spv::OpShiftLeftLogical, args_));
      case Kind::Shr: return wrapped(op(spv::OpShiftRightLogical, {without_sign(a_), b_}));
      case Kind::Sar: return op(spv::OpShiftRightArithmetic, args_);
      case Kind::Neg: return wrapped(op(spv::OpSNegate, args_));
      case Kind::Abs: return wrapped(out_.extended(GLSLstd450SAbs, type_, args_));
      case Kind::Popcnt: return op(spv::OpBitCount, args_);
      case Kind::Clz: return op(spv::OpISub, {number(31), out_.extended(GLSLstd450FindUMsb, type_, args_)});
      case Kind::Eq: return op(spv::OpIEqual, args_);
      case Kind::Ne: return op(spv::OpINotEqual, args_);
      case Kind::Lt: return op(spv::OpSLessThan, args_);
      case Kind::Le: return op(spv::OpSLessThanEqual, args_);
      case Kind::ULt: return op(spv::OpULessThan, args_);
      case Kind::ULe: return op(spv::OpULessThanEqual, args_);
      default: fail(ErrorKind::Internal, "no SPIR-V for integer op {}", static_cast<int>(node_->kind));
    }
  }

  Assembler& out_;
  Expr node_;
  const Words& args_;
  Scalar from_;  // The first argument's type.
  Id type_, a_, b_;
};

}  // namespace

Expr expand_for_gpu(Expr node) {
  switch (node->kind) {
    case Kind::Math: return kernel::expand_portably(node);
    case Kind::Scale: return kernel::expand_scale(node);
    // Without AVX-512, lavapipe rounds no f64 above 2^24, and drops the sign of a zero.
    case Kind::Floor:
    case Kind::Ceil:
    case Kind::Trunc:
    case Kind::RoundEven: return node->type == Scalar::F64 ? kernel::expand_rounding(node) : Expr();
    // Drivers need not keep the subnormals of f16, or round to it in any one way.
    case Kind::Cast: return is_half_cast(node) ? expand_half_cast(node) : Expr();
    case Kind::WideMul: return expand_wide_mul(node);
    case Kind::Mul:
    case Kind::Div: return without_constant_zero(node);
    case Kind::Min:
    case Kind::Max: return is_real(node->type) ? real_extreme(node->kind, node[0], node[1]) : Expr();
    case Kind::Lt:
    case Kind::Le: return node[0]->type == Scalar::I64 ? compare_without_sign(node) : Expr();
    case Kind::Popcnt:
    case Kind::Clz: return node->type == Scalar::I32 ? Expr() : count_by_words(node);
    default: return {};
  }
}

Id emit_arithmetic(Assembler& out, Expr node, const Words& args) { return Arithmetic(out, node, args).emit(); }

Id sign_extended(Assembler& out, Id word, Scalar type) {
  if (type == Scalar::Bool || bits_of(type) >= 32) return word;
  const Id spare = out.word(32 - bits_of(type));
  return out.instruction(spv::OpShiftRightArithmetic, out.type_of(type),
                         {out.instruction(spv::OpShiftLeftLogical, out.type_of(type), {word, spare}), spare});
}

}  // namespace canter::gpu
