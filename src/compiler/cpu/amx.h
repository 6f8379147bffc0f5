// The GEMM's microkernel on Intel's tile registers.
#pragma once

#include "compiler/loops/procedure.h"
#include "compiler/target/target.h"

namespace canter::cpu {

constexpr int kAmxTileRows = 32;  // Of each task: two registers high.

// A MultiplyTiles whose block of K is whole runs of kAmxWords. It leaves prefetching to the hardware.
Procedure multiply_amx_tiles(const Microkernel& microkernel, const Target& target);

}  // namespace canter::cpu
