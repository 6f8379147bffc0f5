// This process and its threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

namespace canter::os {

int process_id();
int thread_id();

// The name that debuggers and profilers show. At most 15 characters.
void name_this_thread(const char* name);

// Starts a detached thread that takes none of the host's signals. Throws std::system_error if the system refuses.
void start_background_thread(std::function<void()> work);

// Sleeps while `word` is `expected`, until wake_all(). It may also return for no reason.
void sleep_on(std::atomic<uint32_t>& word, uint32_t expected);
void wake_all(std::atomic<uint32_t>& word);

// What to do around a fork(). Any may be null.
struct ForkHandlers {
  void (*before)() = nullptr;
  void (*in_parent)() = nullptr;
  void (*in_child)() = nullptr;
};
// Returns whether they were added, so that it can initialise a static.
bool on_fork(const ForkHandlers& handlers) noexcept;

}  // namespace canter::os
