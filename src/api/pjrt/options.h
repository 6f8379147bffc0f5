// XLA's protobuf messages about where a program runs.
#pragma once

#include <string>
#include <string_view>

#include "compiler/graph/spmd/grid.h"
#include "compiler/graph/spmd/sharding.h"

namespace canter::pjrt {

struct Placement {
  spmd::Grid grid;
  std::string_view assignment;  // A DeviceAssignmentProto, or nothing.
};

// From a CompileOptionsProto, which the result points into.
Placement read_placement(std::string_view options);

// The id of each of the grid's devices. Without an assignment, they are the first.
Ints assigned_devices(const Placement& placement);

// As an OpSharding.
std::string describe_sharding(const spmd::Sharding& sharding, int64_t partitions);

}  // namespace canter::pjrt
