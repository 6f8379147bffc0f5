// The nodes for which SPIR-V has no instruction, or none that every driver gets right.
#pragma once

#include "compiler/target/target.h"

namespace canter::gpu {

// A float operation just as the driver does it: Div, Sqrt, Min or Max, or Scale for 2 to the power of one argument.
kernel::Expr drivers_own(kernel::Kind kind, std::initializer_list<kernel::Expr> args);

// Such a node in terms of others, or null.
kernel::Expr expand_for_gpu(kernel::Expr node, const Target& target);

}  // namespace canter::gpu
