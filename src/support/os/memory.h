// Pages of memory, straight from the system.
#pragma once

#include <cstddef>

namespace canter::os {

size_t page_bytes();

// Zeroed pages, each made when it is first touched, or null with errno set. Large blocks get huge pages.
std::byte* map_pages(size_t size);
// The same with no huge pages, for a block of which only scattered parts may ever be touched.
std::byte* map_sparse_pages(size_t size);
void unmap(void* start, size_t size);

// Turns pages that hold machine code from writable to executable. Returns false, with errno set, if that is forbidden.
bool make_executable(std::byte* start, size_t size);

// Generated code does not probe its stack a page at a time, as Windows demands of code that grows it. This makes room
// for such code's frames below the caller's. Threads from start_background_thread() have it already.
void commit_stack();

// Gives the free pages of malloc's heap back to the system.
void trim_heap();

}  // namespace canter::os
