#include "support/os/memory.h"

#include <malloc.h>

#include <cerrno>

#include "support/os/windows/api.h"

namespace canter::os {

size_t page_bytes() { return 4096; }

// Huge pages need a privilege that users do not have.
std::byte* map_pages(size_t size) {
  void* start = VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (start == nullptr) errno = ENOMEM;
  return static_cast<std::byte*>(start);
}

std::byte* map_sparse_pages(size_t size) { return map_pages(size); }

void unmap(void* start, size_t /*size*/) { VirtualFree(start, 0, MEM_RELEASE); }

bool make_executable(std::byte* start, size_t size) {
  DWORD before = 0;
  if (VirtualProtect(start, size, PAGE_EXECUTE_READ, &before) == 0) {
    errno = EACCES;
    return false;
  }
  FlushInstructionCache(GetCurrentProcess(), start, size);
  return true;
}

// The compiler probes each page of this function's frame.
__attribute__((noinline)) void commit_stack() {
  constexpr size_t kRoom = 128 << 10;
  char room[kRoom];
  asm volatile("" : : "r"(room) : "memory");
}

void trim_heap() { _heapmin(); }

}  // namespace canter::os
