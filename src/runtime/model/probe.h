// Runs a program that tries a GPU's cooperative matrices, or a CPU's AMX.
#pragma once

#include "runtime/device/device.h"

namespace canter::bundle {

// A probe has no parameters, and one result of this spec, which is 1 if the matrices are right.
inline TensorSpec verdict_spec() { return {DType::I32, {}}; }

// Asks the system for AMX's registers, and warns if it refuses.
bool may_use_tiles();

// Warns if they are wrong, or if the driver rejects them.
bool passes_probe(runtime::Device& device, Program probe, const runtime::ExternalConstants& constants);

}  // namespace canter::bundle
