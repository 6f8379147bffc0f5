// A Chain as one procedure: each task is a tile, and the arrays between its kernels are in the thread's scratch.
#pragma once

#include "cpu/procedure.h"
#include "cpu/target.h"
#include "plan/plan.h"

namespace canter::cpu {

kernel::Fingerprint chain_fingerprint(const plan::Plan& plan, const plan::Step& chain);

// Its arguments are the chain's slots.
Procedure schedule_chain(const plan::Plan& plan, const plan::Step& chain, const Target& target);

}  // namespace canter::cpu
