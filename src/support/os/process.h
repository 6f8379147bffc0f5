// This process and its threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

namespace canter::os {

int process_id();
int thread_id();
bool is_first_thread();

// "" if it is not set.
std::string environment_variable(const char* name);

// Has each Ctrl-C call `listener`, as a signal's handler would be, before it reaches the host's own handler. Returns
// false, and does nothing, if the host ignores Ctrl-C or dies of it. Hosts replace their handler at any time (notebooks
// do for every cell), so this may be called again and again, with the same listener.
bool listen_for_interrupts(void (*listener)());

// The name that debuggers and profilers show. At most 15 characters.
void name_this_thread(const char* name);

constexpr size_t kStackBytes = size_t{8} << 20;  // What Linux gives a thread by default.

// Starts a detached thread that takes none of the host's signals. Throws std::system_error if the system refuses.
void start_background_thread(std::function<void()> work);

// Sleeps while `word` is `expected`, until wake_all(). It may also return for no reason. A signal's handler
// may wake.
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
