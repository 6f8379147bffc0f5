// Runs a GPU program on the host, as a described device would, and checks what no driver here can: subgroups of 32 and
// 64, matrices of any shape, races and bounds. It takes the loop IR as it is emitted, in SPIR-V, so that the emitter's
// vectors, hoisting and matrices are checked with the schedule.
#pragma once

#include <span>

#include "abi/program.h"
#include "abi/shader.h"

namespace canter::interpreter {

struct Device {
  GpuFeatures features;
  bool flushes_subnormals = false;  // Of f32.
  bool divides_by_reciprocal = false;
};

// `buffers` are the arguments and then the results. Throws if a shader
//  - accesses memory out of bounds, or not aligned for the access;
//  - stores something that depends on memory which it has not written, or which another invocation
//    writes with no barrier between;
//  - writes what another invocation writes differently, with no barrier between;
//  - reaches a barrier, a shuffle or a matrix without all the invocations that it needs; or
//  - needs what the device lacks.
void run(const Program& program, std::span<void* const> buffers, const Device& device);

}  // namespace canter::interpreter
