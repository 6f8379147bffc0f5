// The nodes for which SPIR-V has no instruction, or none that every driver gets right.
#pragma once

#include "compiler/target/target.h"

namespace canter::gpu {

// Such a node in terms of others, or null.
kernel::Expr expand_for_gpu(kernel::Expr node, const Target& target);

}  // namespace canter::gpu
