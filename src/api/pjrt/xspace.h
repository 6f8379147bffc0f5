// Traces in the format of XLA's profiler.
#pragma once

#include <string>

#include "runtime/device/profile.h"

namespace canter::pjrt {

// A serialised XSpace protobuf, with each step on the timeline of the host thread that ran it. Empty if none ran.
std::string to_xspace(const Trace& trace);

}  // namespace canter::pjrt
