// The part of process.h that POSIX leaves open.
#include <pthread.h>

#include "support/os/process.h"

// The system's futex, on which its own C++ library waits. It has a public name only from macOS 14.4.
extern "C" int __ulock_wait(uint32_t operation, void* address, uint64_t value, uint32_t microseconds);
extern "C" int __ulock_wake(uint32_t operation, void* address, uint64_t value);

namespace canter::os {
namespace {

constexpr uint32_t kCompareAndWait = 1;
constexpr uint32_t kWakeAll = 0x100;

}  // namespace

int thread_id() { return static_cast<int>(pthread_mach_thread_np(pthread_self())); }

bool is_first_thread() { return pthread_main_np() == 1; }

void name_this_thread(const char* name) { pthread_setname_np(name); }

void sleep_on(std::atomic<uint32_t>& word, uint32_t expected) { __ulock_wait(kCompareAndWait, &word, expected, 0); }

void wake_all(std::atomic<uint32_t>& word) { __ulock_wake(kCompareAndWait | kWakeAll, &word, 0); }

}  // namespace canter::os
