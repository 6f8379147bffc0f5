#include "support/os/memory.h"

#include <malloc.h>
#include <sys/mman.h>

#include <cstdint>

namespace canter::os {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

}  // namespace

std::byte* map_sparse_pages(size_t size) {
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  madvise(mapping, size, MADV_NOHUGEPAGE);
  return static_cast<std::byte*>(mapping);
}

// Only the huge pages that lie wholly inside are asked for, so none is wasted.
std::byte* map_pages(size_t size) {
  const size_t slack = size >= kHugePage ? kHugePage : 0;
  size = (size + page_bytes() - 1) / page_bytes() * page_bytes();
  void* mapping = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (slack == 0) return static_cast<std::byte*>(mapping);

  const size_t before = -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  std::byte* start = static_cast<std::byte*>(mapping) + before;
  if (before != 0) munmap(mapping, before);
  munmap(start + size, slack - before);
  madvise(start, size, MADV_HUGEPAGE);
  return start;
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace canter::os
