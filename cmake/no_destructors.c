// A process may exit while other threads compile or run, so the libraries' statics, and LLVM's, are never destroyed.
// The linker sends their registrations here. Handlers that are registered with atexit() still run.
// NOLINTBEGIN(bugprone-reserved-identifier): the linker and the C++ ABI chose these names.
extern void* __dso_handle;
int __real___cxa_atexit(void (*function)(void*), void* argument, void* library);

int __wrap___cxa_atexit(void (*destructor)(void*), void* object, void* library) {
  (void)destructor, (void)object, (void)library;
  return 0;
}

int __wrap_atexit(void (*handler)(void)) { return __real___cxa_atexit((void (*)(void*))handler, 0, &__dso_handle); }
// NOLINTEND(bugprone-reserved-identifier)
