#include "runtime/model/blob.h"

#include <cerrno>
#include <cstring>

#include "runtime/device/memory.h"
#include "support/error.h"
#include "support/os/memory.h"

namespace canter::bundle {
namespace {

constexpr size_t kSmallestMapped = size_t{64} << 10;

std::shared_ptr<std::byte> zero_pages(size_t size) {
  std::byte* start = os::map_sparse_pages(size);
  if (start == nullptr) fail(ErrorKind::Exhausted, "cannot map {} bytes: {}", size, std::strerror(errno));
  return {start, [size](std::byte* pages) { os::unmap(pages, size); }};
}

std::shared_ptr<std::byte> allocate(size_t size) {
  const auto memory = std::make_shared<Allocation>(size);
  return {memory, memory->data()};
}

}  // namespace

Blob Blob::part(uint64_t start, uint64_t size) const {
  if (start > bytes.size() || size > bytes.size() - start) {
    fail(ErrorKind::Invalid, "{} bytes at offset {} lie outside the {} that there are", size, start, bytes.size());
  }
  return {bytes.subspan(start, size), owner, file};
}

Blob map_file(const std::string& path) {
  const auto file = std::make_shared<const os::MappedFile>(path);
  return {file->bytes(), file, file.get()};
}

Blob copy_blob(std::span<const std::byte> bytes) {
  std::shared_ptr<std::byte> memory = allocate(bytes.size());
  copy_bytes(memory.get(), bytes.data(), bytes.size());
  return {{memory.get(), bytes.size()}, memory};
}

std::shared_ptr<std::byte> private_memory(const Blob* initial, size_t size) {
  if (size >= kSmallestMapped && initial == nullptr) return zero_pages(size);
  if (size >= kSmallestMapped && initial->file != nullptr) return initial->file->copy_on_write(initial->bytes);
  std::shared_ptr<std::byte> memory = allocate(size);
  if (initial == nullptr) {
    std::memset(memory.get(), 0, size);
  } else {
    copy_bytes(memory.get(), initial->bytes.data(), size);
  }
  return memory;
}

}  // namespace canter::bundle
