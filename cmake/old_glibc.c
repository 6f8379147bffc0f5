// Debian's LLVM is built against glibc 2.36, and refers to these few names that 2.28 lacks.
#include <stddef.h>
#include <stdint.h>
#include <sys/random.h>

// libstdc++ then counts references atomically.
char __libc_single_threaded = 0;  // NOLINT(bugprone-reserved-identifier)

// Only LLVM's timers read it, and they are off.
struct mallinfo2 {
  size_t figures[10];
};

struct mallinfo2 mallinfo2(void) { return (struct mallinfo2){{0}}; }

uint32_t arc4random(void) {
  uint32_t number = 0;
  return getentropy(&number, sizeof number) == 0 ? number : 0;
}
