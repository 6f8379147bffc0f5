// The nodes that touch no memory and need no branch, in SPIR-V.
#pragma once

#include "compiler/emit/spirv/assembler.h"
#include "compiler/target/gpus.h"

namespace canter::gpu {

// For a node that expand_for_gpu() leaves as it is.
Id emit_arithmetic(Assembler& out, kernel::Expr node, const Words& args, const GpuTuning& tuning);

// The low bits of a 32-bit word as a value of a type that may be narrower.
Id sign_extended(Assembler& out, Id word, kernel::Scalar type);

}  // namespace canter::gpu
