#pragma once

#include <cstdint>

namespace canter::spmd {

// The devices that run a program together. Device number replica * partitions + partition runs that pair.
struct Grid {
  int64_t replicas = 1;
  int64_t partitions = 1;

  int64_t devices() const { return replicas * partitions; }
};

}  // namespace canter::spmd
