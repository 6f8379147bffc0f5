// Loads whose places come from data, but can only be a few. A CPU's gather instruction costs a cycle or more a lane.
#pragma once

#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu {

// The same load, at another index.
Expr load_at(Expr load, Expr index);

// The vector `load` as a choice among a few contiguous loads, if it is one. Otherwise `load` itself.
Expr without_gather(Expr load, const Target& target);

}  // namespace canter::cpu
