#include "testing/interpreter/memory.h"

#include <algorithm>

#include "support/error.h"

namespace canter::interpreter {
namespace {

// A stamp that is ordered before an access only if both of these are.
Stamp merged(const Stamp& earlier, Stamp later) {
  if (earlier.group != later.group) later.group = 0;
  if (earlier.subgroup != later.subgroup) later.subgroup = Stamp::kSeveral;
  later.invocation = Stamp::kSeveral;
  later.is_atomic &= earlier.is_atomic;
  return later;
}

}  // namespace

bool Accessor::follows(const Stamp& earlier) const {
  if (earlier.time < after_all) return true;
  if (earlier.group != stamp.group) return false;
  if (earlier.time < after_group || (earlier.subgroup == stamp.subgroup && earlier.time < after_subgroup)) return true;
  return earlier.invocation == stamp.invocation && stamp.invocation != Stamp::kSeveral;
}

Region::Region(std::span<std::byte> bytes, uint64_t base, bool is_shared, Races& races)
    : bytes_(bytes), base_(base), is_shared_(is_shared), races_(races), cells_(bytes.size()) {}

bool Region::is_unordered(const Stamp& earlier, const Accessor& later) const {
  const bool is_elsewhere = is_shared_ && earlier.group != later.stamp.group;
  return !is_elsewhere && !later.follows(earlier) && !(earlier.is_atomic && later.stamp.is_atomic);
}

bool Region::is_raced(uint64_t offset, const Accessor& reader) const {
  if (races_.empty()) return false;
  const auto [first, last] = races_.equal_range(base_ + offset);
  return std::any_of(first, last, [&](const auto& race) {
    return is_unordered(race.second.stamp, reader) && !race.second.follows(reader.stamp);
  });
}

Slot Region::read(uint64_t offset, uint32_t size, const Accessor& reader) {
  if (offset + size > (bytes_.size() + 15) / 16 * 16)
    fail(ErrorKind::Internal, "it reads {} bytes at {} of a buffer of {}", size, offset, bytes_.size());
  Slot value;
  for (uint64_t at = offset; at < std::min<uint64_t>(offset + size, bytes_.size()); ++at) {
    Cell& cell = cells_[at];
    value.bits |= static_cast<uint64_t>(bytes_[at]) << (8 * (at - offset));
    const bool is_unwritten = is_shared_ && cell.write.group != reader.stamp.group;
    const bool is_undefined =
        cell.is_undefined || is_unwritten || is_unordered(cell.write, reader) || is_raced(at, reader);
    value.undefined |= uint64_t{is_undefined ? 0xFFU : 0U} << (8 * (at - offset));
    const bool supersedes = reader.follows(cell.reads) || (is_shared_ && cell.reads.group != reader.stamp.group);
    cell.reads = supersedes ? reader.stamp : merged(cell.reads, reader.stamp);
  }
  return value;
}

void Region::write(uint64_t offset, uint32_t size, Slot value, const Accessor& writer) {
  if (offset + size > bytes_.size())
    fail(ErrorKind::Internal, "it writes {} bytes at {} of a buffer of {}", size, offset, bytes_.size());
  const bool is_undefined = value.undefined << (64 - 8 * size) != 0;
  if (is_undefined && !is_shared_)
    fail(ErrorKind::Internal, "it stores a value from memory that is raced for or not written, at byte {}", offset);
  for (uint64_t at = offset; at < offset + size; ++at) {
    Cell& cell = cells_[at];
    const auto byte = static_cast<std::byte>(value.bits >> (8 * (at - offset)));
    // Narrow elements are written by atomics on their word, which leave its other bytes alone.
    if (writer.stamp.is_atomic && bytes_[at] == byte && !is_undefined) continue;
    if (is_unordered(cell.write, writer) && bytes_[at] != byte)
      fail(ErrorKind::Internal, "two writes race for byte {} of {}", at, is_shared_ ? "shared memory" : "a buffer");
    if (is_unordered(cell.reads, writer)) races_.emplace(base_ + at, writer);
    bytes_[at] = byte;
    cell.write = writer.stamp;
    cell.is_undefined = is_undefined;
  }
}

}  // namespace canter::interpreter
