// The instructions that sum products of narrow numbers: those of Target::dots.
#pragma once

#include "compiler/emit/llvm/emit.h"

namespace canter::cpu {

// A MulPairs, MulQuads, SumQuads or MulMatrices for which the target has an instruction.
llvm::Value* emit_dot(llvm::IRBuilderBase& builder, const Target& target, Expr node,
                      const std::vector<llvm::Value*>& args);

// A procedure with matrices among its buffers gives AMX's registers their shapes first, and frees them last.
void configure_tiles(llvm::IRBuilderBase& builder, const std::vector<Buffer>& buffers);
void release_tiles(llvm::IRBuilderBase& builder);

// A Matrix statement. `memory` and `stride`, in bytes, are for a load or a store.
void emit_tile_op(llvm::IRBuilderBase& builder, const Statement& statement, const std::vector<Buffer>& buffers,
                  llvm::Value* memory, llvm::Value* stride);

}  // namespace canter::cpu
