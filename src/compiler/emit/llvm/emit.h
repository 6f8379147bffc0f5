// From a procedure to LLVM IR. Only the .cpp files of this folder see LLVM's headers.
#pragma once

#include <string>
#include <vector>

#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace llvm {
class IRBuilderBase;
class Module;
class Type;
class Value;
}  // namespace llvm

namespace canter::cpu {

// Adds the procedure to `module` as its one function, and returns the C functions that it calls.
std::vector<std::string> emit_procedure(llvm::Module& module, const Procedure& procedure, const Target& target);

// Marks how much of each block's end the fast instruction selector takes.
void divide_between_selectors(llvm::Module& module);

// F16 and BF16 are held as integers, since LLVM would move them through f32 on many CPUs.
llvm::Type* llvm_type(llvm::IRBuilderBase& builder, Scalar type, int lanes);

// An arithmetic node, from its arguments, which all have the node's lanes.
llvm::Value* emit_arithmetic(llvm::IRBuilderBase& builder, const Target& target, Expr node,
                             const std::vector<llvm::Value*>& args);

// An index op, InRange or FromIndex, from its arguments as they are. A scalar index is 64 bits wide, and a vector
// one 32 where its range allows.
llvm::Value* emit_index(llvm::IRBuilderBase& builder, Expr node, const std::vector<llvm::Value*>& args);

// For a whole vector of f32 on a CPU that has_bf16_narrowing. The last mends the lanes that the second has flushed.
llvm::Value* is_subnormal(llvm::IRBuilderBase& builder, llvm::Value* floats);
llvm::Value* narrow_to_bf16(llvm::IRBuilderBase& builder, llvm::Value* floats);
llvm::Value* narrow_subnormals_to_bf16(llvm::IRBuilderBase& builder, llvm::Value* floats, llvm::Value* others);

}  // namespace canter::cpu
