// divide_between_selectors(). LLVM's fast instruction selector is ten times as quick as the one that builds a DAG, and
// as good at counters and addresses, which are most of a kernel's code. It works up from the end of a block, and leaves
// the rest to the other at the first instruction that it does not know, unless that is a call.
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

#include <algorithm>

#include "compiler/emit/llvm/emit.h"

namespace canter::cpu {
namespace {

using llvm::Instruction;

bool is_word(const llvm::Value* value) { return value->getType()->isIntegerTy(64) || value->getType()->isPointerTy(); }

bool suits_fast_selector(const Instruction& instruction) {
  switch (instruction.getOpcode()) {
    case Instruction::Br:
    case Instruction::Ret:
    case Instruction::PHI:
    case Instruction::Alloca: return true;
    case Instruction::Add:
    case Instruction::Sub:
    case Instruction::Mul:
    case Instruction::And:
    case Instruction::Select:
    case Instruction::GetElementPtr:
    case Instruction::Load: return is_word(&instruction);
    case Instruction::LShr:
    case Instruction::AShr: return is_word(&instruction) && llvm::isa<llvm::Constant>(instruction.getOperand(1));
    case Instruction::ICmp:
    case Instruction::Store: return is_word(instruction.getOperand(0));
    case Instruction::Call: return !llvm::isa<llvm::IntrinsicInst>(instruction);
    default: return false;
  }
}

}  // namespace

void divide_between_selectors(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::BasicBlock& block : function) {
      const auto last = std::find_if_not(block.rbegin(), block.rend(), suits_fast_selector);
      if (last == block.rend() || last->isTerminator()) continue;
      // The fast selector does not know this fence, which becomes no instruction.
      llvm::IRBuilder<>(last->getNextNode()).CreateFence(llvm::AtomicOrdering::Acquire, llvm::SyncScope::SingleThread);
    }
  }
}

}  // namespace canter::cpu
