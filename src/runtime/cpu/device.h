// The host's CPU as a device.
#pragma once

#include "runtime/device/device.h"

namespace canter::runtime {

Device& cpu_device();

// A buffer on it that is only read, and whose memory stays the caller's.
std::shared_ptr<Buffer> borrow_host_memory(const void* data, size_t bytes);

}  // namespace canter::runtime
