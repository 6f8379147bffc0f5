// Finding a device by the name that users give it.
#pragma once

#include <string_view>

#include "runtime/cpu/device.h"
#include "runtime/device/device.h"

namespace canter::runtime {

// "cpu", "vulkan" for the best GPU, or "vulkan:N" as `canter devices` numbers them.
Device& open_device(std::string_view name);

// The best first, with those that cannot be used last. Throws if there is no Vulkan loader or driver.
std::vector<DeviceInfo> list_gpus();

}  // namespace canter::runtime
