#include "runtime/model/devices.h"

#include <charconv>

#include "runtime/vulkan/device.h"
#include "support/error.h"

namespace canter::runtime {

Device& open_device(std::string_view name) {
  constexpr std::string_view kNumbered = "vulkan:";
  if (name == "cpu") return cpu_device();
  if (name == "vulkan") return vulkan::open_device(0);
  int index = 0;
  const char* end = name.data() + name.size();
  if (name.starts_with(kNumbered)) {
    const std::from_chars_result parsed = std::from_chars(name.data() + kNumbered.size(), end, index);
    if (parsed.ec == std::errc() && parsed.ptr == end) return vulkan::open_device(index);
  }
  fail(ErrorKind::Invalid, "there is no device '{}'; write cpu, vulkan or vulkan:N, as `canter devices` lists", name);
}

std::vector<DeviceInfo> list_gpus() { return vulkan::list_devices(); }

}  // namespace canter::runtime
