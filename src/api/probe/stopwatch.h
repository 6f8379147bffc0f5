// Times the compiler's candidates on a device, and keeps the winners in the disk cache.
#pragma once

#include "compiler/target/stopwatch.h"
#include "runtime/device/device.h"

namespace canter {

// Null unless the device is a GPU and CANTER_TUNE is set.
std::shared_ptr<const Stopwatch> stopwatch_if_tuning(runtime::Device& device);

}  // namespace canter
