#include "support/os/process.h"

#include <process.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "support/os/memory.h"
#include "support/os/windows/api.h"

namespace canter::os {
namespace {

// Windows has no main thread, so the one that loaded the library stands for it.
const DWORD kFirstThread = GetCurrentThreadId();

using Work = std::function<void()>;

unsigned __stdcall run_work(void* work) {
  commit_stack();
  (*std::unique_ptr<Work>(static_cast<Work*>(work)))();
  return 0;
}

void (*interrupt_listener)() = nullptr;

// The handlers that were added earlier, the host's among them, run next.
BOOL WINAPI on_console_event(DWORD event) {
  if (event == CTRL_C_EVENT) interrupt_listener();
  return FALSE;
}

}  // namespace

int process_id() { return static_cast<int>(GetCurrentProcessId()); }

int thread_id() { return static_cast<int>(GetCurrentThreadId()); }

bool is_first_thread() { return GetCurrentThreadId() == kFirstThread; }

std::string environment_variable(const char* name) {
  const std::wstring wide_name = widen(name);
  std::wstring value(GetEnvironmentVariableW(wide_name.c_str(), nullptr, 0), L'\0');
  const DWORD length = GetEnvironmentVariableW(wide_name.c_str(), value.data(), value.size());
  return length < value.size() ? narrow({value.data(), length}) : "";
}

bool listen_for_interrupts(void (*listener)()) {
  if (std::signal(SIGINT, SIG_GET) == SIG_IGN) return false;
  static const bool is_listening = [&] {
    interrupt_listener = listener;
    return SetConsoleCtrlHandler(on_console_event, TRUE) != 0;
  }();
  return is_listening;
}

void name_this_thread(const char* name) { SetThreadDescription(GetCurrentThread(), widen(name).c_str()); }

void start_background_thread(Work work) {
  // The thread never stops, so the library must outlive a FreeLibrary().
  HMODULE pinned = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     reinterpret_cast<LPCWSTR>(&kFirstThread), &pinned);
  auto* owned = new Work(std::move(work));
  const uintptr_t thread =
      _beginthreadex(nullptr, kStackBytes, run_work, owned, STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr);
  if (thread == 0) {
    const int error = errno;
    delete owned;
    throw std::system_error(error, std::generic_category());
  }
  CloseHandle(reinterpret_cast<HANDLE>(thread));  // NOLINT(performance-no-int-to-ptr)
}

void sleep_on(std::atomic<uint32_t>& word, uint32_t expected) {
  WaitOnAddress(&word, &expected, sizeof expected, INFINITE);
}

void wake_all(std::atomic<uint32_t>& word) { WakeByAddressAll(&word); }

bool on_fork(const ForkHandlers& /*handlers*/) noexcept { return false; }

}  // namespace canter::os
