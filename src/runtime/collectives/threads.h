#pragma once

#include <functional>

namespace canter {

// Starts `work`, which must not throw, at once on a thread that does nothing else. Threads are kept for the next time.
void run_on_own_thread(std::function<void()> work);

}  // namespace canter
