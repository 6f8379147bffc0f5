// Weights and constants, in memory or in a mapped file.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "support/os/files.h"

namespace canter::bundle {

// Bytes that stay valid for as long as `owner` lives.
struct Blob {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
  const os::MappedFile* file = nullptr;  // The owner, if the bytes are a file's.

  std::string_view text() const { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
  // Throws if the part is not all inside.
  Blob part(uint64_t start, uint64_t size) const;
};

// The whole of a regular file, read-only.
Blob map_file(const std::string& path);

// An aligned copy.
Blob copy_blob(std::span<const std::byte> bytes);

// Writable memory that starts as `initial`, or if that is null, as `size` zeros. Where it is large and not in memory
// already, a page is made only when it is first written.
std::shared_ptr<std::byte> private_memory(const Blob* initial, size_t size);

}  // namespace canter::bundle
