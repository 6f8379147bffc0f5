#include "compiler/emit/spirv/arithmetic.h"

#include <spirv/unified1/GLSL.std.450.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "compiler/kernel/index.h"
#include "support/error.h"

namespace canter::gpu {
namespace {

using kernel::Expr;
using kernel::Kind;
using kernel::Scalar;

class Arithmetic {
 public:
  Arithmetic(Assembler& out, Expr node, const Words& args, const GpuTuning& tuning)
      : out_(out),
        tuning_(tuning),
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
      case Kind::SumQuads: return sum_quads();
      case Kind::Pack: return round_to_f16_pair();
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

  // The constant comes last, where a driver can make it the offset of an access.
  Id sum() {
    Id total = 0;
    for (size_t i = 0; i < args_.size(); ++i) {
      const Id term = node_->ints[i] == 1 ? args_[i] : op(spv::OpIMul, {args_[i], number(node_->ints[i])});
      total = total == 0 ? term : op(spv::OpIAdd, {total, term});
    }
    return node_->imm == 0 ? total : op(spv::OpIAdd, {total, number(node_->imm)});
  }

  Id sum_quads() {
    out_.require("SPV_KHR_integer_dot_product");
    out_.require(spv::CapabilityDotProduct);
    out_.require(spv::CapabilityDotProductInput4x8BitPacked);
    // Codes of fewer than 8 bits read the same with a sign, and that is the instruction which every device has.
    const spv::Op dot = node_->imm == 8 ? spv::OpSUDot : spv::OpSDot;
    Id total = 0;
    for (size_t i = 0; i < args_.size(); i += 2) {
      const Id term = op(dot, {args_[i + 1], args_[i], spv::PackedVectorFormatPackedVectorFormat4x8Bit});
      total = total == 0 ? term : op(spv::OpIAdd, {total, term});
    }
    return total;
  }

  Id f16_type() {
    out_.require(spv::CapabilityFloat16);
    return out_.type(spv::OpTypeFloat, {16});
  }

  Id round_to_f16_pair() {
    Words halves;
    for (const Id number : args_) halves.push_back(exact(out_.instruction(spv::OpFConvert, f16_type(), {number})));
    return op(spv::OpBitcast, {out_.instruction(spv::OpCompositeConstruct, out_.vector_of(f16_type(), 2), halves)});
  }

  Id widen_f16() {
    const Id pair = out_.instruction(spv::OpBitcast, out_.vector_of(f16_type(), 2), {a_});
    return exact(op(spv::OpFConvert, {out_.instruction(spv::OpCompositeExtract, f16_type(), {pair, 0})}));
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
    if (from_ == Scalar::F16) return widen_f16();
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

  Id multiply_add(const Words& operands) { return exact(out_.extended(GLSLstd450Fma, type_, operands)); }

  // Each rounds once, and keeps the sign of a zero.
  std::optional<Id> as_multiply_add() {
    const auto literal = [&](float value) { return number(std::bit_cast<uint32_t>(value)); };
    switch (node_->kind) {
      case Kind::Add: return multiply_add({a_, literal(1), b_});
      case Kind::Sub: return multiply_add({b_, literal(-1), a_});
      case Kind::Mul: return multiply_add({a_, b_, literal(-0.0F)});
      default: return std::nullopt;
    }
  }

  Id real() {
    if (tuning_.adds_and_multiplies_by_fma && from_ == Scalar::F32) {
      if (const std::optional<Id> result = as_multiply_add()) return *result;
    }
    switch (node_->kind) {
      case Kind::Add: return exact(op(spv::OpFAdd, args_));
      case Kind::Sub: return exact(op(spv::OpFSub, args_));
      case Kind::Mul: return exact(op(spv::OpFMul, args_));
      case Kind::Div: return exact(op(spv::OpFDiv, args_));
      case Kind::Neg: return exact(op(spv::OpFNegate, args_));
      case Kind::Abs: return out_.extended(GLSLstd450FAbs, type_, args_);
      case Kind::Sqrt: return exact(out_.extended(GLSLstd450Sqrt, type_, args_));
      case Kind::Min: return out_.extended(GLSLstd450FMin, type_, args_);
      case Kind::Max: return out_.extended(GLSLstd450FMax, type_, args_);
      case Kind::Scale: return out_.extended(GLSLstd450Exp2, type_, args_);
      case Kind::Floor: return out_.extended(GLSLstd450Floor, type_, args_);
      case Kind::Ceil: return out_.extended(GLSLstd450Ceil, type_, args_);
      case Kind::Trunc: return out_.extended(GLSLstd450Trunc, type_, args_);
      case Kind::RoundEven: return out_.extended(GLSLstd450RoundEven, type_, args_);
      case Kind::MulAdd: return multiply_add(args_);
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
  const GpuTuning& tuning_;
  Expr node_;
  const Words& args_;
  Scalar from_;  // The first argument's type.
  Id type_, a_, b_;
};

}  // namespace

Id emit_arithmetic(Assembler& out, Expr node, const Words& args, const GpuTuning& tuning) {
  return Arithmetic(out, node, args, tuning).emit();
}

Id sign_extended(Assembler& out, Id word, Scalar type) {
  if (type == Scalar::Bool || bits_of(type) >= 32) return word;
  const Id spare = out.word(32 - bits_of(type));
  return out.instruction(spv::OpShiftRightArithmetic, out.type_of(type),
                         {out.instruction(spv::OpShiftLeftLogical, out.type_of(type), {word, spare}), spare});
}

}  // namespace canter::gpu
