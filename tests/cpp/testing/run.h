// Compiling and running a module on literals.
#pragma once

#include <vector>

#include "compiler/driver/compile.h"
#include "testing/interpreter/interpreter.h"

namespace canter {

// The results of `main`. Arguments that it marks as donated are donated. Fails the current test if the program writes
// past the end of a buffer or to an argument that it was not given. The IR is verified after every pass.
std::vector<Literal> compile_and_run(Module module, const std::vector<Literal>& arguments, CompileOptions options = {});

// The same in the interpreter, for its device.
std::vector<Literal> compile_and_interpret(Module module, const std::vector<Literal>& arguments,
                                           const interpreter::Device& device, CompileOptions options = {});

// Every described GPU, the portable one, and one with subgroups of 64.
std::vector<GpuFeatures> gpus_to_interpret();

}  // namespace canter
