// The CPU target: from a plan to steps and machine code.
#pragma once

#include "abi/program.h"
#include "compiler/plan/plan.h"
#include "compiler/target/target.h"
#include "support/dump.h"

namespace canter::cpu {

// Fills in all of `program` but its name and signature.
void build_program(const plan::Plan& plan, const Target& target, Dump& dump, Program& program);

}  // namespace canter::cpu
