// Drivers have offered cooperative matrices that give wrong answers, so a device's are tried before they are used.
// So is a CPU's AMX.
#pragma once

#include "runtime/device/device.h"

namespace canter {

// A program for bundle::passes_probe(): small products on each type of matrix, compared with those of plain integers.
Program compile_probe(const GpuFeatures& features);
Program compile_probe(const std::string& cpu);

// The CPU of this name, to compile for and run here: less its AMX, if the system refuses that or it fails.
std::string checked_cpu(const std::string& cpu);

// What to compile for: nothing for a CPU, and a GPU's features less any matrices that fail. The verdict is cached.
std::optional<GpuFeatures> checked_features(runtime::Device& device);

}  // namespace canter
