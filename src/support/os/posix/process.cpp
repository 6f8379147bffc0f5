#include "support/os/process.h"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "support/os/system.h"

namespace canter::os {
namespace {

// A new thread inherits the signal mask of the one that starts it.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

using Work = std::function<void()>;

void* run_work(void* work) {
  (*std::unique_ptr<Work>(static_cast<Work*>(work)))();
  return nullptr;
}

struct sigaction host_action;
void (*interrupt_listener)() = nullptr;

void on_sigint(int number, siginfo_t* details, void* context) {
  const int saved = errno;
  interrupt_listener();
  errno = saved;
  if ((host_action.sa_flags & SA_SIGINFO) != 0) {
    host_action.sa_sigaction(number, details, context);
  } else {
    host_action.sa_handler(number);
  }
}

}  // namespace

int process_id() { return getpid(); }

std::string environment_variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? text : "";
}

bool listen_for_interrupts(void (*listener)()) {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return false;
  if (action.sa_sigaction == on_sigint) return true;
  host_action = action;
  interrupt_listener = listener;
  action.sa_sigaction = on_sigint;
  action.sa_flags |= SA_SIGINFO;
  sigaction(SIGINT, &action, nullptr);
  return true;
}

void start_background_thread(Work work) {
  const BlockedSignals blocked;
  auto* owned = new Work(std::move(work));
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  if (kSystem == kMacOs) pthread_attr_setstacksize(&attributes, kStackBytes);  // Its default is 512 KB.
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, run_work, owned);
  pthread_attr_destroy(&attributes);
  if (error == 0) return;
  delete owned;
  throw std::system_error(error, std::generic_category());
}

bool on_fork(const ForkHandlers& handlers) noexcept {
  return pthread_atfork(handlers.before, handlers.in_parent, handlers.in_child) == 0;
}

}  // namespace canter::os
