#include "support/os/memory.h"

#include <sys/mman.h>
#include <unistd.h>

namespace canter::os {

size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

void unmap(void* start, size_t size) { munmap(start, size); }

bool make_executable(std::byte* start, size_t size) {
  if (mprotect(start, size, PROT_READ | PROT_EXEC) != 0) return false;
  __builtin___clear_cache(reinterpret_cast<char*>(start), reinterpret_cast<char*>(start + size));
  return true;
}

void commit_stack() {}

}  // namespace canter::os
