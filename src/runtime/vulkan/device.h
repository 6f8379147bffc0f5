// The Vulkan devices of this machine. Failures throw, with the Vulkan result's name and what to try.
#pragma once

#include "runtime/device/device.h"

namespace canter::vulkan {

// The best first: usable before unusable, and a real GPU before a software one. Throws if there is no loader or driver.
std::vector<runtime::DeviceInfo> list_devices();

// Opens the one with this place in the list, once.
runtime::Device& open_device(int index);

}  // namespace canter::vulkan
