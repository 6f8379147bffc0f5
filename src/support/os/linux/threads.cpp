// The part of process.h that POSIX leaves open.
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include "support/os/process.h"

namespace canter::os {

int thread_id() { return static_cast<int>(syscall(SYS_gettid)); }  // gettid() is newer than glibc 2.28.

bool is_first_thread() { return thread_id() == process_id(); }

void name_this_thread(const char* name) { pthread_setname_np(pthread_self(), name); }

void sleep_on(std::atomic<uint32_t>& word, uint32_t expected) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, expected, nullptr, nullptr, 0);
}

void wake_all(std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace canter::os
