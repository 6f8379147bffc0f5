// The outer layer of a .canter file: a header, the index, aligned data, and checksums of it all. See docs/format.md.
#pragma once

#include <functional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/model/blob.h"

namespace canter::bundle {

constexpr std::string_view kMagic =
    "\x89"
    "CANTER\n";
// A file has the lowest version that can hold it, so that older releases read all that they can.
constexpr uint32_t kFirstFormatVersion = 1;
constexpr uint32_t kFormatVersion = 2;  // It adds run-time lengths.

struct Container {
  uint32_t version = 0;
  std::string_view index;
  Blob data;
};

// The format's checksum: a 64-bit XXH3.
uint64_t checksum(std::string_view bytes);

// Throws, with the reason, unless every byte is as it was written.
Container read_container(const Blob& file);

// Gathers the data section, without copying it.
class DataLayout {
 public:
  // Returns the bytes' offset, which equal bytes share. They must outlive this object.
  uint64_t place(std::string_view bytes);

  const std::vector<std::string_view>& pieces() const { return pieces_; }
  uint64_t size() const { return size_; }

 private:
  std::unordered_map<std::string_view, uint64_t> offsets_;
  std::vector<std::string_view> pieces_;
  uint64_t size_ = 0;
};

using Sink = std::function<void(std::string_view bytes)>;

void write_container(std::string_view index, const DataLayout& data, const Sink& sink,
                     uint32_t version = kFirstFormatVersion);

}  // namespace canter::bundle
