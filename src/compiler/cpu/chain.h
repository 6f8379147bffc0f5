// A Chain as one procedure: each task is a tile, and the arrays between its kernels are in the thread's scratch.
#pragma once

#include "compiler/loops/procedure.h"
#include "compiler/plan/plan.h"
#include "compiler/target/target.h"

namespace canter::cpu {

kernel::Fingerprint chain_fingerprint(const plan::Plan& plan, const plan::Step& chain);

// Its arguments are the chain's slots.
Procedure schedule_chain(const plan::Plan& plan, const plan::Step& chain, const Target& target);

}  // namespace canter::cpu
