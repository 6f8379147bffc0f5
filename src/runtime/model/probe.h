// Runs a program that tries a device's cooperative matrices.
#pragma once

#include "runtime/device/device.h"

namespace canter::bundle {

// A probe has no parameters, and one result of this spec, which is 1 if the matrices are right.
inline TensorSpec verdict_spec() { return {DType::I32, {}}; }

// Warns if they are wrong, or if the driver rejects them.
bool passes_probe(runtime::Device& device, Program probe, const runtime::ExternalConstants& constants);

}  // namespace canter::bundle
