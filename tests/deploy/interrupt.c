// Preloaded, it interrupts a process at one of its calls that write or name files, or open a weights file.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/types.h>

int calls_left = 0;       // The call that brings it to 0 is interrupted.
int signal_to_raise = 0;  // Without one, the call fails as on a full disk.
int stops_at_weights = 0;

static int fails(void) {
  if (calls_left == 0 || --calls_left > 0) return 0;
  if (signal_to_raise != 0) raise(signal_to_raise);
  errno = ENOSPC;
  return signal_to_raise == 0;
}

#define INTERRUPTED(result, name, parameters, arguments) \
  result name parameters { return fails() ? -1 : ((result(*) parameters)dlsym(RTLD_NEXT, #name))arguments; }

INTERRUPTED(ssize_t, write, (int file, const void* bytes, size_t size), (file, bytes, size))
INTERRUPTED(int, fsync, (int file), (file))
INTERRUPTED(int, rename, (const char* from, const char* to), (from, to))
INTERRUPTED(int, linkat, (int at, const char* from, int to_at, const char* to, int flags), (at, from, to_at, to, flags))

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  if (stops_at_weights && strstr(path, ".safetensors") != NULL) {
    stops_at_weights = 0;
    raise(SIGSTOP);
  }
  return ((int (*)(const char*, int, ...))dlsym(RTLD_NEXT, "open"))(path, flags, mode);
}
