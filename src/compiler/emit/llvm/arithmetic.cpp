// The nodes that touch no memory and need no branch.
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <bit>

#include "compiler/emit/llvm/dots.h"
#include "compiler/emit/llvm/emit.h"
#include "compiler/emit/machine/addressing.h"
#include "compiler/emit/machine/expand.h"
#include "support/error.h"

namespace canter::cpu {
namespace {

using llvm::IRBuilderBase;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

Value* resize(IRBuilderBase& builder, Value* index, llvm::Type* type) {
  if (index->getType()->isVectorTy() || !type->isVectorTy()) return builder.CreateSExtOrTrunc(index, type);
  return builder.CreateVectorSplat(llvm::cast<llvm::VectorType>(type)->getElementCount(),
                                   builder.CreateSExtOrTrunc(index, type->getScalarType()));
}

Value* integer(llvm::Type* type, int64_t value) {
  const int unused = 64 - static_cast<int>(type->getScalarSizeInBits());
  return llvm::ConstantInt::getSigned(type, static_cast<int64_t>(static_cast<uint64_t>(value) << unused) >> unused);
}

// x / divisor, for x from 0 to `most`. A scalar of 31 bits needs only a short multiplication.
Value* divide_unsigned(IRBuilderBase& builder, Value* x, int64_t divisor, int64_t most) {
  if (x->getType()->isVectorTy() || most > INT32_MAX || divisor > INT32_MAX)
    return builder.CreateUDiv(x, integer(x->getType(), divisor));
  const Reciprocal reciprocal(divisor, most);
  return builder.CreateLShr(builder.CreateMul(x, builder.getInt64(reciprocal.factor)), reciprocal.shift);
}

Value* divide(IRBuilderBase& builder, Expr node, Value* x) {
  llvm::Type* type = x->getType();
  const int64_t divisor = node->imm;
  const bool divides = node.is(Kind::FloorDiv);
  if (std::has_single_bit(static_cast<uint64_t>(divisor))) {
    return divides ? builder.CreateAShr(x, std::countr_zero(static_cast<uint64_t>(divisor)))
                   : builder.CreateAnd(x, divisor - 1);
  }
  const int64_t multiples = multiples_to_add(node);
  if (multiples > 0) x = builder.CreateAdd(x, integer(type, multiples * divisor));
  Value* quotient = divide_unsigned(builder, x, divisor, node[0]->hi + multiples * divisor);
  if (!divides) return builder.CreateSub(x, builder.CreateMul(quotient, integer(type, divisor)));
  return multiples > 0 ? builder.CreateSub(quotient, integer(type, multiples)) : quotient;
}

Value* emit_cast(IRBuilderBase& builder, Expr node, Value* x) {
  llvm::Type* type = llvm_type(builder, node->type, node->lanes);
  llvm::Type* halves = type->getWithNewType(builder.getHalfTy());
  if (node->type == Scalar::F16) return builder.CreateBitCast(builder.CreateFPTrunc(x, halves), type);
  if (node[0]->type == Scalar::F16) return builder.CreateFPExt(builder.CreateBitCast(x, halves), type);

  const bool has_sign = node.is(Kind::Cast);
  if (is_real(node[0]->type)) {
    if (is_real(node->type)) return builder.CreateFPCast(x, type);
    return has_sign ? builder.CreateFPToSI(x, type) : builder.CreateFPToUI(x, type);
  }
  if (is_real(node->type)) return has_sign ? builder.CreateSIToFP(x, type) : builder.CreateUIToFP(x, type);
  return builder.CreateIntCast(x, type, has_sign);
}

Value* emit_scale(IRBuilderBase& builder, Expr node, Value* x, Value* exponent) {
  constexpr int kCurrentRounding = 4;
  const bool single = node->type == Scalar::F32;
  return builder.CreateIntrinsic(
      single ? intrinsic::x86_avx512_mask_scalef_ps_512 : intrinsic::x86_avx512_mask_scalef_pd_512, {},
      {x, exponent, x, integer(builder.getIntNTy(node->lanes), -1), builder.getInt32(kCurrentRounding)});
}

// LLVM's own sequence for x86 is twice as long, unless one side is a constant.
Value* emit_extreme(IRBuilderBase& builder, const Target& target, Expr node, Value* a, Value* b) {
  const bool greatest = node.is(Kind::Max);
  if (target.cpu.is_x86() && greatest && node[1] == node.like(0)) {  // A ReLU. Adding the zero turns -0 into 0.
    return builder.CreateFAdd(builder.CreateSelect(builder.CreateFCmpOGT(b, a), b, a), b);
  }
  if (!target.cpu.is_x86() || llvm::isa<llvm::Constant>(a) || llvm::isa<llvm::Constant>(b)) {
    return greatest ? builder.CreateMaximum(a, b) : builder.CreateMinimum(a, b);
  }
  auto pick = [&](Value* x, Value* y) {
    Value* picked = builder.CreateSelect(greatest ? builder.CreateFCmpOGT(x, y) : builder.CreateFCmpOLT(x, y), x, y);
    return builder.CreateBitCast(picked, llvm_type(builder, kernel::integer_of(bits_of(node->type)), node->lanes));
  };
  // The two orders differ only for zeros of unlike sign and for NaNs, and or-ing keeps both -0 and NaN.
  Value* first = pick(a, b);
  Value* second = pick(b, a);
  if (!greatest) return builder.CreateBitCast(builder.CreateOr(first, second), a->getType());
  return builder.CreateSelect(builder.CreateFCmpUNO(a, b), llvm::ConstantFP::getNaN(a->getType()),
                              builder.CreateBitCast(builder.CreateAnd(first, second), a->getType()));
}

Value* safe_divisor(IRBuilderBase& builder, Value* divisor, bool has_sign) {
  Value* one = integer(divisor->getType(), 1);
  Value* traps = has_sign ? builder.CreateICmpULE(builder.CreateAdd(divisor, one), one) : builder.CreateIsNull(divisor);
  return builder.CreateSelect(traps, one, divisor);
}

Value* emit_real(IRBuilderBase& builder, const Target& target, Expr node, const std::vector<Value*>& args) {
  Value* a = args[0];
  Value* b = args.back();
  switch (node->kind) {
    case Kind::Add: return builder.CreateFAdd(a, b);
    case Kind::Sub: return builder.CreateFSub(a, b);
    case Kind::Mul: return builder.CreateFMul(a, b);
    case Kind::Div: return builder.CreateFDiv(a, b);
    case Kind::Min:
    case Kind::Max: return emit_extreme(builder, target, node, a, b);
    case Kind::Lookup:
      if (node->type == Scalar::F64) return builder.CreateIntrinsic(intrinsic::x86_avx512_permvar_df_512, {}, args);
      return builder.CreateIntrinsic(
          node->lanes == 16 ? intrinsic::x86_avx512_permvar_sf_512 : intrinsic::x86_avx2_permps, {}, args);
    case Kind::Neg: return builder.CreateFNeg(a);
    case Kind::Abs: return builder.CreateUnaryIntrinsic(intrinsic::fabs, a);
    case Kind::Sqrt: return builder.CreateUnaryIntrinsic(intrinsic::sqrt, a);
    case Kind::Floor: return builder.CreateUnaryIntrinsic(intrinsic::floor, a);
    case Kind::Ceil: return builder.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case Kind::Trunc: return builder.CreateUnaryIntrinsic(intrinsic::trunc, a);
    case Kind::RoundEven: return builder.CreateUnaryIntrinsic(intrinsic::roundeven, a);
    case Kind::MulAdd: return builder.CreateIntrinsic(intrinsic::fmuladd, {a->getType()}, args);
    case Kind::Scale: return emit_scale(builder, node, a, b);
    case Kind::Eq: return builder.CreateFCmpOEQ(a, b);
    case Kind::Ne: return builder.CreateFCmpUNE(a, b);
    case Kind::Lt: return builder.CreateFCmpOLT(a, b);
    case Kind::Le: return builder.CreateFCmpOLE(a, b);
    default: fail(ErrorKind::Internal, "no instruction for float op {}", static_cast<int>(node->kind));
  }
}

Value* emit_integer(IRBuilderBase& builder, Kind kind, Value* a, Value* b) {
  switch (kind) {
    case Kind::Add: return builder.CreateAdd(a, b);
    case Kind::Sub: return builder.CreateSub(a, b);
    case Kind::Mul: return builder.CreateMul(a, b);
    case Kind::Div: return builder.CreateSDiv(a, safe_divisor(builder, b, true));
    case Kind::UDiv: return builder.CreateUDiv(a, safe_divisor(builder, b, false));
    case Kind::Rem: return builder.CreateSRem(a, safe_divisor(builder, b, true));
    case Kind::URem: return builder.CreateURem(a, safe_divisor(builder, b, false));
    case Kind::Min: return builder.CreateBinaryIntrinsic(intrinsic::smin, a, b);
    case Kind::Max: return builder.CreateBinaryIntrinsic(intrinsic::smax, a, b);
    case Kind::UMin: return builder.CreateBinaryIntrinsic(intrinsic::umin, a, b);
    case Kind::UMax: return builder.CreateBinaryIntrinsic(intrinsic::umax, a, b);
    case Kind::And: return builder.CreateAnd(a, b);
    case Kind::Or: return builder.CreateOr(a, b);
    case Kind::Xor: return builder.CreateXor(a, b);
    case Kind::Shl: return builder.CreateShl(a, b);
    case Kind::Shr: return builder.CreateLShr(a, b);
    case Kind::Sar: return builder.CreateAShr(a, b);
    case Kind::Neg: return builder.CreateNeg(a);
    case Kind::Abs: return builder.CreateBinaryIntrinsic(intrinsic::abs, a, builder.getFalse());
    case Kind::Popcnt: return builder.CreateUnaryIntrinsic(intrinsic::ctpop, a);
    case Kind::Clz: return builder.CreateBinaryIntrinsic(intrinsic::ctlz, a, builder.getFalse());
    case Kind::Eq: return builder.CreateICmpEQ(a, b);
    case Kind::Ne: return builder.CreateICmpNE(a, b);
    case Kind::Lt: return builder.CreateICmpSLT(a, b);
    case Kind::Le: return builder.CreateICmpSLE(a, b);
    case Kind::ULt: return builder.CreateICmpULT(a, b);
    case Kind::ULe: return builder.CreateICmpULE(a, b);
    default: fail(ErrorKind::Internal, "no instruction for integer op {}", static_cast<int>(kind));
  }
}

}  // namespace

llvm::Type* llvm_type(IRBuilderBase& builder, Scalar type, int lanes) {
  llvm::Type* element = builder.getIntNTy(bits_of(type));
  if (is_real(type)) element = type == Scalar::F32 ? builder.getFloatTy() : builder.getDoubleTy();
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

Value* emit_arithmetic(IRBuilderBase& builder, const Target& target, Expr node, const std::vector<Value*>& args) {
  llvm::Type* type = llvm_type(builder, node->type, node->lanes);
  switch (node->kind) {
    case Kind::Select: return builder.CreateSelect(args[0], args[1], args[2]);
    case Kind::Cast:
    case Kind::UCast: return emit_cast(builder, node, args[0]);
    case Kind::MulPairs:
    case Kind::MulQuads:
    case Kind::MulMatrices:
    case Kind::SumQuads: return emit_dot(builder, target, node, args);
    case Kind::Bitcast: return builder.CreateBitCast(args[0], type);
    default: break;
  }
  return is_real(node[0]->type) ? emit_real(builder, target, node, args)
                                : emit_integer(builder, node->kind, args[0], args.back());
}

Value* emit_index(IRBuilderBase& builder, Expr node, const std::vector<Value*>& args) {
  auto index_type = [&](bool narrow) {
    return llvm_type(builder, narrow && node->lanes > 1 ? Scalar::I32 : Scalar::I64, node->lanes);
  };
  llvm::Type* own =
      node->type == Scalar::Index ? index_type(fits_32_bits(node)) : llvm_type(builder, node->type, node->lanes);
  if (node.is(Kind::Lane)) {
    std::vector<llvm::Constant*> lanes;
    for (int i = 0; i < node->lanes; ++i) lanes.push_back(builder.getInt32(i));
    return llvm::ConstantVector::get(lanes);
  }
  if (node.is(Kind::ToIndex) || node.is(Kind::FromIndex)) return resize(builder, args[0], own);
  if (node.is(Kind::Sum)) {
    Value* sum = node->imm == 0 ? nullptr : integer(own, node->imm);
    for (size_t i = args.size(); i-- > 0;) {
      Value* term = resize(builder, args[i], own);
      if (node->ints[i] != 1) term = builder.CreateMul(term, integer(own, node->ints[i]));
      sum = sum == nullptr ? term : builder.CreateAdd(term, sum);
    }
    return sum;
  }

  llvm::Type* working = index_type(std::ranges::all_of(node->args, fits_32_bits) && node->imm < INT32_MAX / 4);
  Value* x = resize(builder, args[0], working);
  if (node.is(Kind::InRange)) return builder.CreateICmpULT(x, integer(working, node->imm));
  if (node.is(Kind::FloorDiv) || node.is(Kind::FloorMod)) return resize(builder, divide(builder, node, x), own);
  Value* y = resize(builder, args[1], working);
  if (node->lanes > 1 || !(node.is(Kind::Min) || node.is(Kind::Max)))
    return resize(builder, emit_integer(builder, node->kind, x, y), own);
  // The fast instruction selector knows no intrinsics.
  return builder.CreateSelect(node.is(Kind::Min) ? builder.CreateICmpSLT(x, y) : builder.CreateICmpSGT(x, y), x, y);
}

Value* is_subnormal(IRBuilderBase& builder, Value* floats) {
  return builder.CreateIntrinsic(intrinsic::x86_avx512_fpclass_ps_512, {}, {floats, builder.getInt32(kSubnormalClass)});
}

Value* narrow_to_bf16(IRBuilderBase& builder, Value* floats) {
  Value* halves = builder.CreateIntrinsic(intrinsic::x86_avx512bf16_cvtneps2bf16_512, {}, {floats});
  return builder.CreateBitCast(halves, floats->getType()->getWithNewType(builder.getInt16Ty()));
}

Value* narrow_subnormals_to_bf16(IRBuilderBase& builder, Value* floats, Value* others) {
  Value* words = builder.CreateBitCast(floats, floats->getType()->getWithNewType(builder.getInt32Ty()));
  Value* is_odd = builder.CreateAnd(builder.CreateLShr(words, 16), 1);
  Value* rounded = builder.CreateAdd(builder.CreateAdd(words, is_odd), integer(words->getType(), 0x7FFF));
  Value* halves = builder.CreateTrunc(builder.CreateLShr(rounded, 16), others->getType());
  return builder.CreateSelect(is_subnormal(builder, floats), halves, others);
}

}  // namespace canter::cpu
