#include "api/pjrt/options.h"

#include <algorithm>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace canter::pjrt {
namespace {

using enum protozero::pbf_wire_type;

enum OptionsField : uint8_t { kBuildOptions = 3, kReplicas = 4, kPartitions = 5, kDeviceAssignment = 9 };
enum AssignmentField : uint8_t { kReplicaIds = 1, kPartition = 3 };
enum ShardingField : uint8_t { kKind = 1, kTileCounts = 3, kDevices = 4, kLastIsReplicated = 6, kLastKinds = 8 };
enum ShardingKind : uint8_t { kReplicated = 0, kTiled = 3, kUnreduced = 6 };

constexpr int64_t kMostDevices = 1 << 16;

}  // namespace

Placement read_placement(std::string_view options) try {
  Placement placement;
  protozero::pbf_reader outer(options.data(), options.size());
  while (outer.next(kBuildOptions, length_delimited)) {
    for (protozero::pbf_reader build = outer.get_message(); build.next();) {
      if (build.tag() == kDeviceAssignment && build.has_wire_type(length_delimited)) {
        const protozero::data_view bytes = build.get_view();
        placement.assignment = {bytes.data(), bytes.size()};
      } else if ((build.tag() == kReplicas || build.tag() == kPartitions) && build.has_wire_type(varint)) {
        int64_t& count = build.tag() == kReplicas ? placement.grid.replicas : placement.grid.partitions;
        count = std::clamp<int64_t>(build.get_int64(), 1, kMostDevices + 1);
      } else {
        build.skip();
      }
    }
  }
  if (placement.grid.devices() > kMostDevices)
    fail(ErrorKind::Exhausted, "a program can have {} devices at most", kMostDevices);
  return placement;
} catch (const protozero::exception& error) {
  fail(ErrorKind::Invalid, "the compile options are damaged: {}", error.what());
}

Ints assigned_devices(const Placement& placement) try {
  const spmd::Grid grid = placement.grid;
  if (placement.assignment.empty()) return sequence(grid.devices());
  Ints by_partition;
  protozero::pbf_reader assignment(placement.assignment.data(), placement.assignment.size());
  while (assignment.next(kPartition, length_delimited)) {
    for (protozero::pbf_reader partition = assignment.get_message(); partition.next(kReplicaIds, length_delimited);) {
      for (const int64_t id : partition.get_packed_int64()) by_partition.push_back(id);
    }
  }
  if (std::ssize(by_partition) != grid.devices()) {
    fail(ErrorKind::Invalid, "the program is for {} devices, but is assigned {}", grid.devices(), by_partition.size());
  }
  Ints ids;
  for (int64_t i = 0; i < grid.devices(); ++i) {
    ids.push_back(by_partition[i % grid.partitions * grid.replicas + i / grid.partitions]);
  }
  return ids;
} catch (const protozero::exception& error) {
  fail(ErrorKind::Invalid, "the device assignment is damaged: {}", error.what());
}

std::string describe_sharding(const spmd::Sharding& sharding, int64_t partitions) {
  std::string bytes;
  protozero::pbf_writer message(bytes);
  const spmd::Split all = joint(sharding.all());
  const bool is_partial = !sharding.partial.is_whole();
  if (all.is_whole() || sharding.partial.count == partitions) {
    message.add_enum(kKind, is_partial ? kUnreduced : kReplicated);
    return bytes;
  }
  Ints counts;
  for (const spmd::Split& split : sharding.dimensions) counts.push_back(split.count);
  if (is_partial) counts.push_back(sharding.partial.count);
  const bool has_copies = all.count < partitions;
  if (has_copies) counts.push_back(partitions / all.count);
  Ints devices = sequence(partitions);
  std::ranges::sort(devices, {}, [&](int64_t device) { return std::pair(all.tiles[device], device); });
  message.add_enum(kKind, kTiled);
  message.add_packed_int64(kTileCounts, counts.begin(), counts.end());
  message.add_packed_int64(kDevices, devices.begin(), devices.end());
  if (is_partial) message.add_enum(kLastKinds, kUnreduced);
  if (is_partial && has_copies) message.add_enum(kLastKinds, kReplicated);
  if (!is_partial && has_copies) message.add_bool(kLastIsReplicated, true);
  return bytes;
}

}  // namespace canter::pjrt
