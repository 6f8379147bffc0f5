// The limits on a program. docs/limits.md lists them for users.
#pragma once

#include <cstdint>

namespace canter {

constexpr int kMaxRank = 64;
constexpr int64_t kMaxElements = int64_t{1} << 48;  // Of one tensor, counting a size of 0 as 1.
constexpr int kMaxDepth = 128;                      // Of regions and calls together, of types and of attributes.
constexpr int64_t kMaxOps = 2'000'000;              // After calls are inlined.
constexpr int64_t kMaxAttributes = 4096;            // In one dictionary.
constexpr int64_t kMaxMembers = 1 << 16;            // Of one tuple type, one attribute list or one op's results.

}  // namespace canter
