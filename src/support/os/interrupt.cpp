#include "support/os/interrupt.h"

#include <chrono>
#include <system_error>
#include <thread>
#include <utility>

#include "support/os/process.h"

namespace canter {
namespace {

// Stopping a run loses the buffers donated to it, so one that is about to finish is given the time.
constexpr std::chrono::milliseconds kGrace(300);

alignas(64) std::atomic<uint8_t> stop_flag = 0;
constinit const std::atomic<uint8_t> kNeverSet = 0;
thread_local const std::atomic<uint8_t>* unwatched_flag = &kNeverSet;

// Odd while the main thread is in a watched run, and different for each run.
alignas(64) std::atomic<uint32_t> current_run = 0;
std::atomic<uint32_t> interrupted_run = 0;
int depth = 0;  // A callback may start a run inside another.

std::atomic<bool> has_timer = false;
thread_local bool is_main_thread = os::is_first_thread();

// Threads are not inherited, and the one that forked is the child's main thread.
const bool kHandlesForks = os::on_fork({.in_child = [] {
  has_timer = false;
  is_main_thread = true;
}});

[[noreturn]] void time_graces() {
  os::name_this_thread("canter-ctrl-c");
  for (uint32_t timed = 0;;) {
    os::sleep_on(interrupted_run, timed);
    if (interrupted_run == timed) continue;
    timed = interrupted_run;
    std::this_thread::sleep_for(kGrace);
    if (timed == current_run) stop_flag = 1;
  }
}

void on_interrupt() {
  const uint32_t run = current_run;
  if (run % 2 == 0 || interrupted_run.exchange(run) == run) return;
  if (has_timer) {
    os::wake_all(interrupted_run);
  } else {
    stop_flag = 1;
  }
}

void listen() {
  if (!os::listen_for_interrupts(on_interrupt) || has_timer) return;
  try {
    os::start_background_thread(time_graces);
    has_timer = true;
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): runs then stop with no grace.
  }
}

}  // namespace

InterruptScope::InterruptScope(bool watch) : watching_(watch && unwatched_flag == &kNeverSet && is_main_thread) {
  if (!watching_ || depth++ != 0) return;
  listen();
  stop_flag = 0;
  ++current_run;
}

InterruptScope::~InterruptScope() {
  if (watching_ && --depth == 0) ++current_run;
}

const std::atomic<uint8_t>& InterruptScope::flag() const { return watching_ ? stop_flag : *unwatched_flag; }

BorrowedInterrupt::BorrowedInterrupt(const std::atomic<uint8_t>& flag) : outer_(std::exchange(unwatched_flag, &flag)) {}

BorrowedInterrupt::~BorrowedInterrupt() { unwatched_flag = outer_; }

}  // namespace canter
