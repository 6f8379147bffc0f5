// From a plan to a program for a Vulkan device.
#pragma once

#include "abi/program.h"
#include "compiler/plan/plan.h"

namespace canter::gpu {

// Fills in the program's code, constants, steps and target.
void build_program(const plan::Plan& plan, const Target& target, Dump& dump, Program& program);

}  // namespace canter::gpu
