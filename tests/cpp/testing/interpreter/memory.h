// Memory that finds races. A read may be raced by a write that the interpreter only comes to later, so a program that
// has any is run again, and those reads then give undefined values.
#pragma once

#include <unordered_map>

#include "testing/interpreter/module.h"

namespace canter::interpreter {

// Who accessed a byte, and when. The clock ticks at every barrier, and for every workgroup.
struct Stamp {
  static constexpr uint16_t kSeveral = UINT16_MAX;

  uint32_t time = 0;   // 0 is never.
  uint32_t group = 0;  // Counted over the whole run. 0 is several.
  uint16_t subgroup = 0;
  uint16_t invocation = 0;
  bool is_atomic = false;
};

// An invocation's stamp, with the times before which it is ordered after others.
struct Accessor {
  Stamp stamp;
  uint32_t after_all = 0;
  uint32_t after_group = 0;
  uint32_t after_subgroup = 0;

  bool follows(const Stamp& earlier) const;
};

// The writes that race some read, by address.
using Races = std::unordered_multimap<uint64_t, Accessor>;

class Region {
 public:
  // `base` is its address, and names it among the races. Shared memory starts undefined for each workgroup.
  Region(std::span<std::byte> bytes, uint64_t base, bool is_shared, Races& races);

  std::span<std::byte> bytes() const { return bytes_; }
  // A vector may end past the bytes, since allocations are rounded up.
  Slot read(uint64_t offset, uint32_t size, const Accessor& reader);
  void write(uint64_t offset, uint32_t size, Slot value, const Accessor& writer);

 private:
  struct Cell {
    Stamp write, reads;
    bool is_undefined = false;
  };

  bool is_raced(uint64_t offset, const Accessor& reader) const;
  // Another workgroup's shared memory is other memory.
  bool is_unordered(const Stamp& earlier, const Accessor& later) const;

  std::span<std::byte> bytes_;
  uint64_t base_;
  bool is_shared_;
  Races& races_;
  std::vector<Cell> cells_;
};

}  // namespace canter::interpreter
