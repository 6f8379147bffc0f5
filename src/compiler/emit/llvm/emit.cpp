// Statements, loops and memory. Expressions go where loops/placement.h puts them, and addresses are summed loop by
// loop. That leaves LLVM nothing to hoist or to reduce in strength.
#include "compiler/emit/llvm/emit.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <array>

#include "compiler/emit/llvm/dots.h"
#include "compiler/emit/machine/addressing.h"
#include "compiler/emit/machine/expand.h"
#include "compiler/kernel/math.h"
#include "compiler/loops/placement.h"
#include "support/error.h"

namespace canter::cpu {
namespace {

using kernel::Linear;
using llvm::BasicBlock;
using llvm::Value;
using Values = std::vector<Value*>;
using Form = Statement::Form;

constexpr int kSecondLevel = 2;  // The cache to prefetch into, as LLVM counts.

class Emitter {
 public:
  Emitter(llvm::Module& module, const Procedure& procedure, const Target& target)
      : procedure_(procedure),
        target_(target),
        pool_(*procedure.pool),
        builder_(module.getContext()),
        placement_(nullptr, [this](BasicBlock*& from, BasicBlock*& to) {
          from = builder_.GetInsertBlock();
          builder_.SetInsertPoint(to);
        }) {
    function_ = llvm::Function::Create(kernel_type(), llvm::Function::ExternalLinkage, "kernel", module);
    function_->addFnAttr(llvm::Attribute::NoUnwind);
    function_->addFnAttr("no-jump-tables", "true");
    function_->addFnAttr("no-builtins");
    function_->addFnAttr("prefer-vector-width", std::to_string(8 * target.cpu.vector_bytes));
    function_->addFnAttr("min-legal-vector-width", std::to_string(8 * target.cpu.vector_bytes));
    entry_ = new_block();
    builder_.SetInsertPoint(entry_);
  }

  std::vector<std::string> run() && {
    for (int64_t bytes : procedure_.stack_slots)
      stack_.push_back(allocate(llvm::ArrayType::get(builder_.getInt8Ty(), bytes)));
    if (procedure_.length) placement_.bind(procedure_.length, function_->getArg(2));
    const bool has_tiles = std::ranges::count(procedure_.buffers, MemorySpace::Matrix, &Buffer::space) > 0;
    if (has_tiles) configure_tiles(builder_, procedure_.buffers);
    emit(procedure_.body);
    if (has_tiles) release_tiles(builder_);
    builder_.CreateRetVoid();
    return std::move(imports_);
  }

 private:
  using Placement = loops::Placement<Value*, BasicBlock*>;  // A frame's code goes on at the end of that block.
  using Frame = Placement::Frame;

  // The tags of what is made once. An address has one for each buffer and element type.
  static constexpr uint32_t kValueTag = 0, kArgumentTag = 1;
  static uint32_t address_tag(int buffer, Scalar type) { return 2 + buffer * 16 + static_cast<int>(type); }

  llvm::FunctionType* kernel_type() {
    llvm::Type* word = builder_.getInt64Ty();
    return llvm::FunctionType::get(builder_.getVoidTy(), {builder_.getPtrTy(), word, word, builder_.getPtrTy()}, false);
  }

  BasicBlock* new_block() { return BasicBlock::Create(builder_.getContext(), "", function_); }

  Value* allocate(llvm::Type* type) {
    auto* slot = new llvm::AllocaInst(type, 0, nullptr, llvm::Align(16));
    slot->insertInto(entry_, entry_->begin());
    return slot;
  }

  // Fills a new frame. Returns the block in which the present frame then stands, for the caller to end; the builder is
  // left where the new frame ended.
  BasicBlock* in_frame(Frame frame, const std::function<void()>& fill) {
    placement_.open(frame);
    fill();
    placement_.close();
    return placement_.current().code;
  }

  struct Range {
    Value* first;
    Value* limit;
    bool may_be_empty;
  };
  Range range(Expr begin, Expr end) { return {value(begin), value(end), begin->hi >= end->lo}; }

  // Runs `step` for `var` in `steps`, handing it the state, and returns the last state.
  Values loop(Expr var, Range steps, const Values& inits, const std::function<Values(const Values&)>& step) {
    const auto [first, limit, may_skip] = steps;
    BasicBlock* header = new_block();
    std::vector<llvm::PHINode*> phis;
    Values nexts;
    BasicBlock* before = in_frame({.code = header}, [&] {
      for (Value* init : inits) phis.push_back(builder_.CreatePHI(init->getType(), 2));
      const Values state(phis.begin(), phis.end());
      phis.push_back(builder_.CreatePHI(builder_.getInt64Ty(), 2));
      placement_.bind(var, phis.back());
      nexts = step(state);
      nexts.push_back(builder_.CreateNSWAdd(phis.back(), builder_.getInt64(1)));
    });
    BasicBlock* latch = builder_.GetInsertBlock();
    BasicBlock* after = new_block();
    builder_.CreateCondBr(builder_.CreateICmpSLT(nexts.back(), limit), header, after);
    for (size_t i = 0; i < phis.size(); ++i) {
      phis[i]->addIncoming(i < inits.size() ? inits[i] : first, before);
      phis[i]->addIncoming(nexts[i], latch);
    }
    nexts.pop_back();
    builder_.SetInsertPoint(before);
    if (may_skip) {
      builder_.CreateCondBr(builder_.CreateICmpSLT(first, limit), header, after);
    } else {
      builder_.CreateBr(header);
    }
    builder_.SetInsertPoint(after);
    for (size_t i = 0; may_skip && i < nexts.size(); ++i) {
      llvm::PHINode* last = builder_.CreatePHI(inits[i]->getType(), 2);
      last->addIncoming(inits[i], before);
      last->addIncoming(std::exchange(nexts[i], last), latch);
    }
    return nexts;
  }

  llvm::MDNode* mostly_true() { return llvm::MDBuilder(builder_.getContext()).createBranchWeights(1000, 1); }

  // `usual()` where `condition` holds and `rare()` elsewhere. Neither may emit expressions.
  Value* branch(Value* condition, const std::function<Value*()>& usual, const std::function<Value*()>& rare) {
    const std::array blocks = {new_block(), new_block()};
    BasicBlock* after = new_block();
    builder_.CreateCondBr(condition, blocks[0], blocks[1], mostly_true());
    llvm::PHINode* phi = nullptr;
    for (BasicBlock* block : blocks) {
      builder_.SetInsertPoint(block);
      Value* result = block == blocks[0] ? usual() : rare();
      BasicBlock* end = builder_.GetInsertBlock();
      builder_.CreateBr(after);
      builder_.SetInsertPoint(after);
      if (result != nullptr && phi == nullptr) phi = builder_.CreatePHI(result->getType(), 2);
      if (result != nullptr) phi->addIncoming(result, end);
    }
    return phi;
  }

  Value* all_of(Value* mask) {
    if (!mask->getType()->isVectorTy()) return mask;
    llvm::Type* word = builder_.getIntNTy(llvm::cast<llvm::FixedVectorType>(mask->getType())->getNumElements());
    return builder_.CreateICmpEQ(builder_.CreateBitCast(mask, word), llvm::Constant::getAllOnesValue(word));
  }

  // A pointer among the call's arguments, loaded where the nearest boundary starts.
  Value* argument(int64_t number) {
    return placement_.once({kArgumentTag, static_cast<uint32_t>(number)}, pool_.index(0), [&] {
      return builder_.CreateLoad(builder_.getPtrTy(),
                                 builder_.CreateConstGEP1_64(builder_.getPtrTy(), function_->getArg(0), number));
    });
  }

  // The memory that the buffer is a part of.
  Value* base_of(const Buffer& buffer) {
    if (buffer.space == MemorySpace::Argument) return argument(buffer.index);
    return buffer.space == MemorySpace::Stack ? stack_[buffer.index] : function_->getArg(3);
  }

  // The base, moved by an index that has no constant term.
  Value* moved_base(int buffer, Scalar type, Expr index) {
    return placement_.once({address_tag(buffer, type), index->id}, index, [&] {
      Linear sum(index);
      if (sum.terms.empty()) return base_of(procedure_.buffers[buffer]);
      Value* inner = value(take_innermost(placement_, sum, index).build());
      return builder_.CreateGEP(llvm_type(builder_, type, 1), moved_base(buffer, type, sum.build()), inner);
    });
  }

  // Constants are added last, where they become part of the instruction and take no register.
  Value* address(int buffer, Scalar type, Expr index) {
    Linear sum(index);
    const int64_t bytes = std::exchange(sum.constant, 0) * bytes_of(type) + procedure_.buffers[buffer].offset;
    Value* pointer = moved_base(buffer, type, sum.build());
    return bytes == 0 ? pointer : builder_.CreateConstGEP1_64(builder_.getInt8Ty(), pointer, bytes);
  }

  // The address of each lane.
  Value* addresses(int buffer, Scalar type, Expr index) {
    Linear sum(index);
    Value* offsets = value(take_vectors(sum).build());
    return builder_.CreateGEP(llvm_type(builder_, type, 1), address(buffer, type, sum.build()), offsets);
  }

  // Where lanes are loaded one by one, their offsets are cheaper to read back from memory than to extract from a
  // vector.
  Value* gather(int buffer, Scalar scalar, Expr index) {
    const llvm::Align align(1);
    llvm::Type* type = llvm_type(builder_, scalar, index->lanes);
    Linear common(index);
    Value* offsets = value(take_vectors(common).build());
    const bool is_by_lane = target_.cpu.is_x86() && (target_.tuning.has_slow_gathers || !target_.cpu.has_avx2);
    if (!is_by_lane || llvm::isa<llvm::Constant>(offsets))
      return builder_.CreateMaskedGather(type, addresses(buffer, scalar, index), align);

    Value* base = address(buffer, scalar, common.build());
    Value* slot = allocate(offsets->getType());
    builder_.CreateAlignedStore(offsets, slot, align, /*isVolatile=*/true);
    llvm::Type* word = offsets->getType()->getScalarType();
    llvm::Type* element = type->getScalarType();
    Value* gathered = llvm::PoisonValue::get(type);
    for (unsigned lane = 0; lane < llvm::cast<llvm::FixedVectorType>(type)->getNumElements(); ++lane) {
      Value* offset = builder_.CreateLoad(word, builder_.CreateConstGEP1_64(word, slot, lane), /*isVolatile=*/true);
      Value* loaded = builder_.CreateAlignedLoad(element, builder_.CreateGEP(element, base, offset), align);
      gathered = builder_.CreateInsertElement(gathered, loaded, lane);
    }
    return gathered;
  }

  Value* emit_load(Expr node) {
    const LoadView view(node);
    const int buffer = view.buffer;
    const int64_t size = view.size;
    llvm::Type* type = llvm_type(builder_, node->type, node->lanes);
    const llvm::Align align(1);
    if (view.prefetch && view.prefetch->lanes == 1) {
      prefetch(view.prefetch_buffer ? address(*view.prefetch_buffer, Scalar::I8, view.prefetch)
                                    : address(buffer, node->type, view.prefetch));
    }
    const Access access(node);
    if (access.form == Access::Form::Gather) return gather(buffer, node->type, access.index);
    Value* pointer = address(buffer, node->type, access.index);
    if (access.form == Access::Form::Element) {
      Value* element = builder_.CreateAlignedLoad(type->getScalarType(), pointer, align);
      return node->lanes == 1 ? element : builder_.CreateVectorSplat(node->lanes, element);
    }
    auto plain = [&] { return builder_.CreateAlignedLoad(type, pointer, align); };
    if (access.form == Access::Form::Whole) return plain();

    Value* near = pointer;
    if (access.is_near)
      near = builder_.CreateSelect(value(access.is_near), pointer, address(buffer, node->type, pool_.index(0)));
    auto masked = [&](Value* mask) {
      return builder_.CreateMaskedLoad(type, near, align, mask, llvm::Constant::getNullValue(type));
    };
    if (target_.cpu.has_avx512) return masked(value(access.inside, node->lanes));
    const Expr whole = in_range(access.index, size - node->lanes + 1);
    Value* start = value(access.index);
    Value* lanes = value(pool_.lane(node->lanes));
    return branch(value(whole), plain, [&] {
      llvm::Type* indices = llvm_type(builder_, Scalar::I64, node->lanes);
      Value* places =
          builder_.CreateAdd(builder_.CreateVectorSplat(node->lanes, start), builder_.CreateZExt(lanes, indices));
      return masked(builder_.CreateICmpULT(places, llvm::ConstantInt::get(indices, size)));
    });
  }

  void prefetch(Value* pointer) {
    builder_.CreateIntrinsic(llvm::Intrinsic::prefetch, {builder_.getPtrTy()},
                             {pointer, builder_.getInt32(0), builder_.getInt32(kSecondLevel), builder_.getInt32(1)});
  }

  Value* emit_library(Expr node) {
    const std::string name = kernel::library_name(node);
    if (std::ranges::find(imports_, name) == imports_.end()) imports_.push_back(name);
    Value* callee = argument(procedure_.argument_count + std::ssize(procedure_.microkernels) +
                             (procedure_.polls ? 1 : 0) + (std::ranges::find(imports_, name) - imports_.begin()));
    const Values args = values(node->args, node->lanes);
    llvm::Type* element = llvm_type(builder_, node->type, 1);
    auto* type = llvm::FunctionType::get(element, std::vector(args.size() - 2, element), false);
    auto call = [&]() -> Value* {
      if (node->lanes == 1) return builder_.CreateCall(type, callee, llvm::ArrayRef(args).drop_front(2));
      Values slots;
      for (size_t i = 2; i < args.size(); ++i)
        builder_.CreateAlignedStore(args[i], slots.emplace_back(allocate(args[i]->getType())), llvm::Align(1));
      const Expr lane = pool_.var(kernel::kFunctionLoopVar, node->lanes);
      loop(lane, range(pool_.index(0), pool_.index(node->lanes)), {}, [&](const Values&) {
        Values scalars;
        for (Value* slot : slots)
          scalars.push_back(builder_.CreateLoad(element, builder_.CreateGEP(element, slot, value(lane))));
        builder_.CreateStore(builder_.CreateCall(type, callee, scalars),
                             builder_.CreateGEP(element, slots[0], value(lane)));
        return Values();
      });
      return builder_.CreateSelect(args[0], builder_.CreateAlignedLoad(args[1]->getType(), slots[0], llvm::Align(1)),
                                   args[1]);
    };
    if (node[0].is_constant(1)) return call();
    return branch(all_of(builder_.CreateNot(args[0])), [&] { return args[1]; }, call);
  }

  Value* emit_fold(Expr node) {
    const size_t count = node->args.size() / 2 - 1;
    const int lanes = static_cast<int>(node->imm);
    const Values inits = values(node->args.subspan(2, count), lanes);
    folds_[node->id] = loop(node[0], range(pool_.index(0), node[1]), inits, [&](const Values& state) {
      for (size_t i = 0; i < count; ++i)
        placement_.bind(pool_.placeholder(node[0], static_cast<int>(i), node[2 + i]->type, lanes), state[i]);
      values(accumulations_of(node), 1);
      return values(node->args.subspan(2 + count), lanes);
    });
    return folds_[node->id][0];
  }

  Value* emit_shuffle(Expr node) {
    const int lanes = std::max(node[0]->lanes, node[1]->lanes);
    Value* a = value(node[0], lanes);
    Value* b = value(node[1], lanes);
    if (lanes == 1 && node[0] == node[1]) return node->lanes == 1 ? a : builder_.CreateVectorSplat(node->lanes, a);
    if (lanes == 1) {
      a = builder_.CreateVectorSplat(1, a);
      b = builder_.CreateVectorSplat(1, b);
    }
    if (node->lanes == 1) return builder_.CreateExtractElement(node->ints[0] < lanes ? a : b, node->ints[0] % lanes);
    Value* shuffled = builder_.CreateShuffleVector(a, b, std::vector<int>(node->ints.begin(), node->ints.end()));
    // LLVM searches a tree of shuffles for a shorter one, at great cost, and a transpose has none. A fence stops that.
    const bool is_in_tree = node[0] != node[1] && node[0].is(Kind::Shuffle) && node[1].is(Kind::Shuffle);
    if (!is_in_tree || !shuffled->getType()->isFPOrFPVectorTy()) return shuffled;
    return builder_.CreateArithmeticFence(shuffled, shuffled->getType());
  }

  Value* emit_sum(Expr sum) { return emit_index(builder_, sum, values(sum->args, 1)); }

  Value* emit_bf16_narrowing(Expr node) {
    Value* x = value(node[0]);
    const auto by_instruction = [&] { return narrow_to_bf16(builder_, x); };
    const auto mended = [&] { return narrow_subnormals_to_bf16(builder_, x, by_instruction()); };
    return branch(all_of(builder_.CreateNot(is_subnormal(builder_, x))), by_instruction, mended);
  }

  Value* compute(Expr node) {
    if (narrows_by_instruction(target_, node)) return emit_bf16_narrowing(node);
    if (const Expr expanded = expand_for(target_, node)) return value(expanded, node->lanes);
    switch (node->kind) {
      case Kind::Load: return emit_load(node);
      case Kind::Library: return emit_library(node);
      case Kind::Fold: return emit_fold(node);
      case Kind::Shuffle: return emit_shuffle(node);
      case Kind::Sum: return emit_sum(regrouped(placement_, node));
      case Kind::Result: value(node[0]); return folds_[node[0]->id][node->imm];
      default: break;
    }
    expect(!node.is(Kind::Var) && !node.is(Kind::Placeholder), "a variable is bound where it is used");
    if (node->type == Scalar::Index || node.is(Kind::InRange) || node.is(Kind::FromIndex)) {
      return emit_index(builder_, node, values(node->args, 1));
    }
    return emit_arithmetic(builder_, target_, node, values(node->args, node->lanes));
  }

  // The expression, spread over `lanes` if it is a scalar.
  Value* value(Expr expr, int lanes = 1) {
    if (expr.is(Kind::Const)) {
      const int bits = bits_of(expr->type);
      const uint64_t word = static_cast<uint64_t>(expr->imm) & (~uint64_t{0} >> (64 - bits));
      Value* constant = builder_.CreateBitCast(builder_.getIntN(bits, word), llvm_type(builder_, expr->type, 1));
      return lanes == 1 ? constant
                        : llvm::ConstantVector::getSplat(llvm::ElementCount::getFixed(lanes),
                                                         llvm::cast<llvm::Constant>(constant));
    }
    if (expr->lanes == 1 && lanes > 1) expr = permute(expr, expr, std::vector<int64_t>(lanes, 0));
    return placement_.once({kValueTag, expr->id}, expr, [&] { return compute(expr); });
  }

  Values values(std::span<const Expr> exprs, int lanes) {
    Values result;
    for (Expr expr : exprs) result.push_back(value(expr, lanes));
    return result;
  }

  void emit_write(const kernel::Stores& stores) {
    std::vector<std::array<Value*, 3>> prepared;
    for (const kernel::Store& store : stores) {
      const int lanes = store.index->lanes;
      const Scalar type = store.value->type;
      const bool scatters = lanes > 1 && stride_of_lanes(store.index) != 1;
      prepared.push_back({value(store.value, lanes),
                          scatters ? addresses(store.buffer, type, store.index)
                                   : address(store.buffer, type, store.index - pool_.lane(lanes)),
                          value(store.guard, scatters ? lanes : 1)});
    }
    const llvm::Align align(1);
    for (size_t i = 0; i < stores.size(); ++i) {
      Value* data = prepared[i][0];
      Value* pointer = prepared[i][1];
      Value* guard = prepared[i][2];
      auto plain = [&]() -> Value* {
        builder_.CreateAlignedStore(data, pointer, align);
        return nullptr;
      };
      auto partial = [&]() -> Value* {
        if (guard->getType()->isVectorTy()) builder_.CreateMaskedStore(data, pointer, align, guard);
        return nullptr;
      };
      if (pointer->getType()->isVectorTy()) {
        builder_.CreateMaskedScatter(data, pointer, align, guard);
      } else if (stores[i].guard.is_constant(1)) {
        plain();
      } else if (target_.cpu.has_avx512 && guard->getType()->isVectorTy()) {
        partial();
      } else {
        branch(all_of(guard), plain, partial);
      }
    }
  }

  void emit_call(const Statement& call) {
    Value* array = allocate(llvm::ArrayType::get(builder_.getPtrTy(), call.pointers.size()));
    for (size_t i = 0; i < call.pointers.size(); ++i) {
      Value* pointer = address(call.pointers[i].buffer, call.pointers[i].type, call.pointers[i].index);
      builder_.CreateStore(pointer, builder_.CreateConstGEP1_64(builder_.getPtrTy(), array, i));
    }
    Value* callee = argument(procedure_.argument_count + call.callee);
    Value* end = value(call.end);
    builder_.CreateCall(kernel_type(), callee, {array, builder_.getInt64(0), end, function_->getArg(3)});
  }

  void emit_matrix(const Statement& statement) {
    const Pointer& last = statement.pointers.back();
    const bool has_memory = procedure_.buffers[last.buffer].space != MemorySpace::Matrix;
    Value* memory = has_memory ? address(last.buffer, last.type, last.index) : nullptr;
    emit_tile_op(builder_, statement, procedure_.buffers, memory, has_memory ? value(statement.end * 4) : nullptr);
  }

  void emit_scope(const Block& body) {
    in_frame({.code = builder_.GetInsertBlock(), .is_boundary = true}, [&] { emit(body); });
  }

  // It starts a block of its own, so that what is hoisted out of it can still be added to the one before.
  void emit_group(const Block& body) {
    BasicBlock* start = new_block();
    BasicBlock* before = in_frame({.code = start}, [&] { emit(body); });
    llvm::BranchInst::Create(start, before);
  }

  void emit_if(const Statement& statement) {
    Value* condition = value(statement.value);
    BasicBlock* start = new_block();
    BasicBlock* before = in_frame({.code = start}, [&] { emit(statement.bodies[0]); });
    BasicBlock* after = new_block();
    builder_.CreateBr(after);
    builder_.SetInsertPoint(before);
    builder_.CreateCondBr(condition, start, after, mostly_true());
    builder_.SetInsertPoint(after);
  }

  void emit_for(const Statement& statement) {
    expect(statement.loop == LoopKind::Serial || statement.loop == LoopKind::Tasks, "a CPU has no workgroups");
    const Range of_call = {function_->getArg(1), function_->getArg(2), /*may_be_empty=*/true};
    const Range steps = statement.loop == LoopKind::Tasks ? of_call : range(statement.value, statement.end);
    loop(statement.var, steps, {}, [&](const Values&) {
      emit(statement.bodies[0]);
      return Values();
    });
  }

  void emit_while(const Statement& statement) {
    Value* flag = argument(procedure_.argument_count + std::ssize(procedure_.microkernels));
    BasicBlock* header = new_block();
    builder_.CreateBr(header);
    builder_.SetInsertPoint(header);
    emit_scope(statement.bodies[0]);
    BasicBlock* body = new_block();
    BasicBlock* after = new_block();
    Value* condition = value(statement.value);
    placement_.end_statement();
    builder_.CreateCondBr(condition, body, after);
    builder_.SetInsertPoint(body);
    emit_scope(statement.bodies[1]);
    builder_.CreateCondBr(builder_.CreateIsNull(builder_.CreateLoad(builder_.getInt8Ty(), flag, true)), header, after);
    after->moveAfter(builder_.GetInsertBlock());
    builder_.SetInsertPoint(after);
  }

  void emit_case(const Statement& statement) {
    BasicBlock* after = new_block();
    llvm::SwitchInst* choice = builder_.CreateSwitch(value(statement.value), after);
    placement_.end_statement();
    for (size_t i = 0; i < statement.bodies.size(); ++i) {
      builder_.SetInsertPoint(new_block());
      if (i + 1 < statement.bodies.size()) {
        choice->addCase(builder_.getInt32(i), builder_.GetInsertBlock());
      } else {
        choice->setDefaultDest(builder_.GetInsertBlock());
      }
      emit_scope(statement.bodies[i]);
      builder_.CreateBr(after);
    }
    builder_.SetInsertPoint(after);
  }

  void emit(const Block& block) {
    for (const Statement& statement : block) {
      auto pointer = [&](size_t i) {
        return address(statement.pointers[i].buffer, Scalar::I8, statement.pointers[i].index);
      };
      switch (statement.form) {
        case Form::Write: emit_write(statement.stores); break;
        case Form::Call: emit_call(statement); break;
        case Form::If: emit_if(statement); break;
        case Form::While: emit_while(statement); break;
        case Form::Case: emit_case(statement); break;
        case Form::Scope: emit_scope(statement.bodies[0]); break;
        case Form::Group: emit_group(statement.bodies[0]); break;
        case Form::Let: placement_.bind(statement.var, value(statement.value)); continue;
        case Form::Copy: builder_.CreateMemCpyInline(pointer(1), {}, pointer(0), {}, value(statement.end)); break;
        case Form::For: emit_for(statement); break;
        case Form::Matrix: emit_matrix(statement); break;
        case Form::WriteShuffled:
        case Form::WriteAtomic:
        case Form::Barrier: fail(ErrorKind::Internal, "a CPU has no workgroups");
      }
      placement_.end_statement();
    }
  }

  const Procedure& procedure_;
  const Target& target_;
  kernel::Pool& pool_;
  llvm::IRBuilder<> builder_;
  Placement placement_;
  llvm::Function* function_;
  BasicBlock* entry_;
  Values stack_;
  std::unordered_map<uint32_t, Values> folds_;
  std::vector<std::string> imports_;
};

}  // namespace

std::vector<std::string> emit_procedure(llvm::Module& module, const Procedure& procedure, const Target& target) {
  return Emitter(module, procedure, target).run();
}

}  // namespace canter::cpu
