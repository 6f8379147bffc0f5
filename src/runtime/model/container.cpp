#include "runtime/model/container.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/device/memory.h"
#include "support/error.h"
#include "support/thread_pool.h"

namespace canter::bundle {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kBlockBytes = 1 << 20;
constexpr uint64_t kLargestSection = uint64_t{1} << 60;

// Every version of the format starts like this.
struct Header {
  char magic[kMagic.size()];
  uint32_t version;
  uint32_t reserved;
  uint64_t index_bytes;
  uint64_t data_bytes;
  uint64_t checksum;  // Of the fields above.

  uint64_t own_checksum() const { return XXH3_64bits(this, offsetof(Header, checksum)); }
  uint64_t data_start() const { return round_up(sizeof(Header) + index_bytes, kAlignment); }
  uint64_t data_end() const { return data_start() + data_bytes; }
  uint64_t blocks() const { return round_up(data_end(), kBlockBytes) / kBlockBytes; }
};

Header read_header(std::string_view file) {
  if (file.empty()) fail(ErrorKind::Invalid, "the file is empty");
  if (!kMagic.starts_with(file.substr(0, kMagic.size()))) {
    fail(ErrorKind::Invalid, "it is not a .canter file, or its start is damaged; `canter compile` makes one");
  }
  Header header{};
  if (file.size() < sizeof header) fail(ErrorKind::Invalid, "the file is cut short: it has {} bytes", file.size());
  std::memcpy(&header, file.data(), sizeof header);
  if (header.checksum != header.own_checksum() || header.version == 0 ||
      std::max(header.index_bytes, header.data_bytes) > kLargestSection) {
    fail(ErrorKind::Invalid, "the file is damaged: its header does not match its checksum");
  }
  if (header.version > kFormatVersion) {
    fail(ErrorKind::Unsupported, "the file has format version {}, and this Canter reads up to {}; upgrade Canter",
         header.version, kFormatVersion);
  }
  const uint64_t size = header.data_end() + header.blocks() * sizeof(uint64_t);
  if (file.size() != size) {
    fail(ErrorKind::Invalid, "the file is {}: it has {} bytes, and should have {}",
         file.size() < size ? "cut short" : "damaged", file.size(), size);
  }
  return header;
}

// Passes bytes on, and notes the checksum of each block.
class SummingSink {
 public:
  explicit SummingSink(const Sink& sink) : sink_(sink) { XXH3_64bits_reset(&state_); }

  void write(std::string_view bytes) {
    sink_(bytes);
    while (!bytes.empty()) {
      const size_t size = std::min<size_t>(bytes.size(), kBlockBytes - written_ % kBlockBytes);
      XXH3_64bits_update(&state_, bytes.data(), size);
      bytes.remove_prefix(size);
      written_ += size;
      if (written_ % kBlockBytes == 0) end_block();
    }
  }

  void align() { write(std::string(round_up(written_, kAlignment) - written_, '\0')); }

  void finish() {
    if (written_ % kBlockBytes != 0) end_block();
    sink_({reinterpret_cast<const char*>(checksums_.data()), checksums_.size() * sizeof(uint64_t)});
  }

 private:
  void end_block() {
    checksums_.push_back(XXH3_64bits_digest(&state_));
    XXH3_64bits_reset(&state_);
  }

  XXH3_state_t state_{};
  const Sink& sink_;
  uint64_t written_ = 0;
  std::vector<uint64_t> checksums_;
};

}  // namespace

uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

Container read_container(const Blob& file) {
  const Header header = read_header(file.text());
  const std::string_view summed = file.text().substr(0, header.data_end());
  parallel_for(static_cast<int64_t>(header.blocks()), 2, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const std::string_view block = summed.substr(i * kBlockBytes, kBlockBytes);
      uint64_t stored = 0;
      std::memcpy(&stored, file.bytes.data() + summed.size() + i * sizeof stored, sizeof stored);
      if (XXH3_64bits(block.data(), block.size()) == stored) continue;
      fail(ErrorKind::Invalid, "the file is damaged: bytes {} to {} do not match their checksum", i * kBlockBytes,
           i * kBlockBytes + block.size());
    }
  });
  return {header.version, summed.substr(sizeof header, header.index_bytes),
          file.part(header.data_start(), header.data_bytes)};
}

uint64_t DataLayout::place(std::string_view bytes) {
  const auto [entry, is_new] = offsets_.try_emplace(bytes, size_);
  if (is_new) {
    pieces_.push_back(bytes);
    size_ += round_up(bytes.size(), kAlignment);
  }
  return entry->second;
}

void write_container(std::string_view index, const DataLayout& data, const Sink& sink, uint32_t version) {
  Header header = {.version = version, .index_bytes = index.size(), .data_bytes = data.size()};
  std::ranges::copy(kMagic, header.magic);
  header.checksum = header.own_checksum();
  SummingSink out(sink);
  out.write({reinterpret_cast<const char*>(&header), sizeof header});
  out.write(index);
  out.align();
  for (const std::string_view piece : data.pieces()) {
    out.write(piece);
    out.align();
  }
  out.finish();
}

}  // namespace canter::bundle
