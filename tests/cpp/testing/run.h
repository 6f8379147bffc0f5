// Compiling and running a module on literals.
#pragma once

#include <vector>

#include "compiler/compile.h"

namespace canter {

// The results of `main`. Arguments that it marks as donated are donated. Fails the current test if the program writes
// past the end of a buffer or to an argument that it was not given.
std::vector<Literal> compile_and_run(Module module, const std::vector<Literal>& arguments,
                                     const CompileOptions& options = {});

}  // namespace canter
