// Code is written and then made executable, so it needs no MAP_JIT. A host that is signed with the hardened runtime
// needs the entitlement com.apple.security.cs.allow-unsigned-executable-memory, as it does for ctypes' callbacks.
#include "support/os/memory.h"

#include <malloc/malloc.h>
#include <sys/mman.h>

namespace canter::os {

std::byte* map_pages(size_t size) {
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  return mapping != MAP_FAILED ? static_cast<std::byte*>(mapping) : nullptr;
}

std::byte* map_sparse_pages(size_t size) { return map_pages(size); }  // Apple silicon has no huge pages.

void trim_heap() { malloc_zone_pressure_relief(nullptr, 0); }

}  // namespace canter::os
