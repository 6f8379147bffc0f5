#include "compiler/emit/llvm/dots.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <array>

#include "compiler/emit/machine/expand.h"
#include "support/error.h"

namespace canter::cpu {
namespace {

using kernel::kUnsignedFirst;
using kernel::kUnsignedSecond;
using llvm::IRBuilderBase;
using llvm::Value;
using Values = std::vector<Value*>;
namespace intrinsic = llvm::Intrinsic;

// Calls an intrinsic, whatever types this LLVM gives its operands.
Value* call(IRBuilderBase& builder, intrinsic::ID id, Values args, const std::vector<llvm::Type*>& overloads = {}) {
  const llvm::FunctionType* type = intrinsic::getType(builder.getContext(), id, overloads);
  for (size_t i = 0; i < args.size(); ++i) args[i] = builder.CreateBitCast(args[i], type->getParamType(i));
  return builder.CreateIntrinsic(id, overloads, args);
}

// The choices are for vectors of 4, 8 and 16 words.
Value* call_by_width(IRBuilderBase& builder, int lanes, std::array<intrinsic::ID, 3> choices, Values args) {
  return call(builder, choices[lanes / 8], std::move(args));
}

Value* pmaddwd(IRBuilderBase& builder, int lanes, Value* a, Value* b) {
  return call_by_width(builder, lanes,
                       {intrinsic::x86_sse2_pmadd_wd, intrinsic::x86_avx2_pmadd_wd, intrinsic::x86_avx512_pmaddw_d_512},
                       {a, b});
}

// `args` are the sums and then the two factors, as they are below.
Value* x86_dot(IRBuilderBase& builder, const DotInstruction& dot, int lanes, const Values& args) {
  if (dot == kDotI16) return builder.CreateAdd(pmaddwd(builder, lanes, args[1], args[2]), args[0]);
  if (dot == kDotBf16) {
    return call_by_width(builder, lanes,
                         {intrinsic::x86_avx512bf16_dpbf16ps_128, intrinsic::x86_avx512bf16_dpbf16ps_256,
                          intrinsic::x86_avx512bf16_dpbf16ps_512},
                         args);
  }
  return call_by_width(
      builder, lanes,
      {intrinsic::x86_avx512_vpdpbusd_128, intrinsic::x86_avx512_vpdpbusd_256, intrinsic::x86_avx512_vpdpbusd_512},
      dot == kDotU8 ? args : Values{args[0], args[2], args[1]});
}

Value* arm_dot(IRBuilderBase& builder, const DotInstruction& dot, const Values& args) {
  const bool of_matrices = dot.words() > 1;
  llvm::Type* sums = args[0]->getType();
  if (dot.lhs == DType::BF16) {
    if (!of_matrices)
      return call(builder, intrinsic::aarch64_neon_bfdot, args,
                  {sums, llvm::FixedVectorType::get(builder.getBFloatTy(), 8)});
    return call(builder, intrinsic::aarch64_neon_bfmmla, args);
  }
  const std::vector<llvm::Type*> types = {sums, llvm::FixedVectorType::get(builder.getInt8Ty(), 16)};
  if (dot.lhs == dot.rhs) {
    const intrinsic::ID with_sign = of_matrices ? intrinsic::aarch64_neon_smmla : intrinsic::aarch64_neon_sdot;
    const intrinsic::ID without = of_matrices ? intrinsic::aarch64_neon_ummla : intrinsic::aarch64_neon_udot;
    return call(builder, dot.lhs == DType::I8 ? with_sign : without, args, types);
  }
  const intrinsic::ID mixed = of_matrices ? intrinsic::aarch64_neon_usmmla : intrinsic::aarch64_neon_usdot;
  expect(dot.lhs == DType::U8 || !of_matrices, "the matrix without a sign comes first");
  return call(builder, mixed, dot.lhs == DType::U8 ? args : Values{args[0], args[2], args[1]}, types);
}

Value* dot_step(IRBuilderBase& builder, const Target& target, const DotInstruction& dot, int lanes,
                const Values& args) {
  return target.cpu.is_x86() ? x86_dot(builder, dot, lanes, args) : arm_dot(builder, dot, args);
}

Value* emit_sum_quads(IRBuilderBase& builder, const Target& target, Expr node, const Values& args) {
  const int lanes = node->lanes;
  if (target.has(kDotU8) || target.has(kDotI8)) {
    const DotInstruction dot = target.has(kDotU8) ? kDotU8 : kDotI8;  // Nibbles are the same with a sign.
    // One long chain would fill the processor's scheduler with instructions that wait.
    Values sums(args.size() > 8 ? 2 : 1, llvm::Constant::getNullValue(args[0]->getType()));
    for (size_t i = 0; i < args.size(); i += 2) {
      Value*& sum = sums[i / 2 % sums.size()];
      sum = dot_step(builder, target, dot, lanes, {sum, args[i], args[i + 1]});
    }
    return sums.size() == 1 ? sums[0] : builder.CreateAdd(sums[0], sums[1]);
  }
  expect(args.size() <= 16, "the products of nibbles fit in 16 bits");
  Value* sum = nullptr;
  for (size_t i = 0; i < args.size(); i += 2) {
    Value* pairs = call_by_width(
        builder, lanes,
        {intrinsic::x86_ssse3_pmadd_ub_sw_128, intrinsic::x86_avx2_pmadd_ub_sw, intrinsic::x86_avx512_pmaddubs_w_512},
        {args[i], args[i + 1]});
    sum = sum == nullptr ? pairs : builder.CreateAdd(sum, pairs);
  }
  return pmaddwd(builder, lanes, sum, llvm::ConstantInt::get(sum->getType(), 1));
}

}  // namespace

Value* emit_dot(IRBuilderBase& builder, const Target& target, Expr node, const Values& args) {
  if (node.is(Kind::SumQuads)) return emit_sum_quads(builder, target, node, args);
  Value* sums = args.size() > 2 ? args[2] : llvm::Constant::getNullValue(llvm_type(builder, node->type, node->lanes));
  return dot_step(builder, target, instruction_for(node), node->lanes, {sums, args[0], args[1]});
}

void configure_tiles(IRBuilderBase& builder, const std::vector<Buffer>& buffers) {
  constexpr int kRowBytes = 16, kRowCounts = 48;  // Where those fields start.
  std::array<uint8_t, 64> configuration = {1};    // The palette.
  for (const Buffer& buffer : buffers) {
    if (buffer.space != MemorySpace::Matrix) continue;
    configuration.at(kRowBytes + 2 * buffer.index) = buffer.size / buffer.rows * 4;
    configuration.at(kRowCounts + buffer.index) = buffer.rows;
  }
  llvm::Constant* bytes = llvm::ConstantDataVector::get(builder.getContext(), configuration);
  Value* memory = builder.CreateAlloca(bytes->getType());
  builder.CreateStore(bytes, memory);
  call(builder, intrinsic::x86_ldtilecfg, {memory});
}

void release_tiles(IRBuilderBase& builder) { call(builder, intrinsic::x86_tilerelease, {}); }

void emit_tile_op(IRBuilderBase& builder, const Statement& statement, const std::vector<Buffer>& buffers, Value* memory,
                  Value* stride) {
  const auto tile = [&](size_t operand) { return builder.getInt8(buffers[statement.pointers[operand].buffer].index); };
  switch (statement.matrix) {
    case MatrixOp::Clear: call(builder, intrinsic::x86_tilezero, {tile(0)}); break;
    case MatrixOp::LoadRows: call(builder, intrinsic::x86_tileloadd64, {tile(0), memory, stride}); break;
    case MatrixOp::StoreRows: call(builder, intrinsic::x86_tilestored64, {tile(0), memory, stride}); break;
    case MatrixOp::MultiplyAdd: {
      static_assert(kUnsignedFirst == 1 && kUnsignedSecond == 2);
      constexpr std::array<intrinsic::ID, 4> kOfBytes = {intrinsic::x86_tdpbssd, intrinsic::x86_tdpbusd,
                                                         intrinsic::x86_tdpbsud, intrinsic::x86_tdpbuud};
      const bool of_bytes = !is_real(statement.pointers[0].type);
      call(builder, of_bytes ? kOfBytes.at(statement.unsigned_operands) : intrinsic::x86_tdpbf16ps,
           {tile(0), tile(1), tile(2)});
      break;
    }
    default: fail(ErrorKind::Internal, "AMX has no such instruction");
  }
}

}  // namespace canter::cpu
