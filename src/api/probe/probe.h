// Drivers have offered cooperative matrices that give wrong answers, so a device's are tried before they are used.
#pragma once

#include "runtime/device/device.h"

namespace canter {

// A program for bundle::passes_probe(): small products on each type of matrix, compared with those of plain integers.
Program compile_probe(const GpuFeatures& features);

// What to compile for: nothing for a CPU, and a GPU's features less any matrices that fail. The verdict is cached.
std::optional<GpuFeatures> checked_features(runtime::Device& device);

}  // namespace canter
