#pragma once

#include "compiler/target/target.h"

namespace canter::cpu {

// Does what the first compilations would otherwise wait for: it pages LLVM in, sets up its passes for a few threads,
// and compiles the inner loop that nearly every f32 contraction calls. Canter's own code generator needs none of it.
void warm_up(const Target& target);

}  // namespace canter::cpu
