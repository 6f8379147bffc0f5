// The host's CPU as a device.
#pragma once

#include "runtime/device/device.h"

namespace canter::runtime {

Device& cpu_device();

}  // namespace canter::runtime
