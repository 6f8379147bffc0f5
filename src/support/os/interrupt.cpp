#include "support/os/interrupt.h"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>
#include <utility>

namespace canter {
namespace {

// Stopping a run loses the buffers donated to it, so one that is about to finish is given the time.
constexpr itimerspec kGrace = {.it_value = {.tv_nsec = 300'000'000}};

alignas(64) std::atomic<uint8_t> stop_flag = 0;
constinit const std::atomic<uint8_t> kNeverSet = 0;
thread_local const std::atomic<uint8_t>* unwatched_flag = &kNeverSet;

// Odd while the main thread is in a watched run, and different for each run.
alignas(64) std::atomic<uint64_t> current_run = 0;
std::atomic<uint64_t> interrupted_run = 0;
int depth = 0;  // A callback may start a run inside another.

struct sigaction host_action;
timer_t grace_timer;
bool has_timer = false;
pthread_t main_thread;
std::atomic<bool> main_thread_known = false;
thread_local bool thread_checked = false;

// Timers are not inherited, and the thread that forked is the child's main thread.
const int kForkHandler = pthread_atfork(nullptr, nullptr, [] {
  has_timer = false;
  main_thread = pthread_self();
  main_thread_known = true;
});

bool on_main_thread() {
  if (!thread_checked && gettid() == getpid()) {
    main_thread = pthread_self();
    main_thread_known = true;
  }
  thread_checked = true;
  return main_thread_known && pthread_equal(main_thread, pthread_self()) != 0;
}

void after_grace(sigval /*unused*/) {
  if (interrupted_run == current_run) stop_flag = 1;
}

void on_sigint(int number, siginfo_t* details, void* context) {
  const uint64_t run = current_run;
  if (run % 2 == 1 && interrupted_run.exchange(run) != run) {
    const int saved = errno;
    if (!has_timer || timer_settime(grace_timer, 0, &kGrace, nullptr) != 0) stop_flag = 1;
    errno = saved;
  }
  if ((host_action.sa_flags & SA_SIGINFO) != 0) {
    host_action.sa_sigaction(number, details, context);
  } else {
    host_action.sa_handler(number);
  }
}

// Hosts replace their handler at any time (notebooks do for every cell), so each watched run checks.
void wrap_host_handler() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return;
  if (!has_timer) {
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD;
    event.sigev_notify_function = after_grace;
    has_timer = timer_create(CLOCK_MONOTONIC, &event, &grace_timer) == 0;
  }
  if (action.sa_sigaction == on_sigint) return;
  host_action = action;
  action.sa_sigaction = on_sigint;
  action.sa_flags |= SA_SIGINFO;
  sigaction(SIGINT, &action, nullptr);
}

}  // namespace

InterruptScope::InterruptScope(bool watch) : watching_(watch && unwatched_flag == &kNeverSet && on_main_thread()) {
  if (!watching_ || depth++ != 0) return;
  wrap_host_handler();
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
