// From a shader to SPIR-V.
#pragma once

#include "abi/program.h"
#include "compiler/loops/shader.h"

namespace canter::gpu {

struct Spirv {
  Bytes image;
  GpuFeatures needs;
};

// It uses what the target offers where it has a choice. `misalignments` says how many bytes past a multiple of
// kWidestAccess each argument starts. The runtime adds the float controls that its device has.
Spirv emit_spirv(Shader shader, const Target& target, std::vector<int> misalignments);

}  // namespace canter::gpu
