// The ABI's events: outcomes that the host may poll, wait for or be called with.
#pragma once

#include "api/pjrt/abi.h"
#include "runtime/device/event.h"

namespace canter::pjrt {

// One stands for all that succeeded before they were made.
Event* ready_event();

// The event of what `start` begins, which ends when that calls its Completion. If `start` throws, so does this.
Event* event_of(const std::function<void(runtime::Completion done)>& start);

// Hosts end the process if asking for an event fails, so a device's failure goes into it.
Event* event_of(const runtime::Event& work);

}  // namespace canter::pjrt
