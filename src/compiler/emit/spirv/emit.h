// From a shader to SPIR-V.
#pragma once

#include "abi/program.h"
#include "compiler/loops/shader.h"

namespace canter::gpu {

struct Spirv {
  Bytes image;
  GpuFeatures needs;
};

// It uses what `features` offer where it has a choice. `misalignments` says how many bytes past a whole word each
// buffer starts.
Spirv emit_spirv(const Shader& shader, const GpuFeatures& features, std::vector<int> misalignments);

}  // namespace canter::gpu
