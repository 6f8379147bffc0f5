// The routines of programs that run on several devices. See routines.h.
#pragma once

#include <cstdint>
#include <string_view>

namespace canter::routine_name {

// Gives the device's number in its program, as an i32.
constexpr std::string_view kDeviceNumber = "canter.device_number";

// The config of an exchange is a count, and then for each device that many sources, with spaces between. The result is
// one piece from each source in turn, or zeros for a source of -1. The piece is the source's whole operand, so these
// three differ only in how a profile shows them.
constexpr std::string_view kAllGather = "canter.all_gather";
constexpr std::string_view kPermute = "canter.permute";
constexpr std::string_view kUnshard = "canter.unshard";  // An op could not work on shards, or needed other ones.
// Here operands are cut into as many pieces, and a device takes the one at its own place in its list.
constexpr std::string_view kAllToAll = "canter.all_to_all";

constexpr bool is_exchange(std::string_view name) {
  return name == kAllGather || name == kPermute || name == kUnshard || name == kAllToAll;
}

// Each operand is added to a queue, and each result is taken from one, waiting if need be. The config is a channel, and
// then for each device the other end, or -1 for none. Without those, the queue is one that all devices share.
constexpr std::string_view kEnqueue = "canter.enqueue";
constexpr std::string_view kDequeue = "canter.dequeue";
constexpr int64_t kInfeedChannel = -1;
constexpr int64_t kOutfeedChannel = -2;

}  // namespace canter::routine_name
