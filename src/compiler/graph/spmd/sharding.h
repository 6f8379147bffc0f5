// Which part of a tensor each device holds. Nothing here knows of meshes, so programs may mix them.
#pragma once

#include <vector>

#include "compiler/graph/ir/graph.h"

namespace canter::spmd {

// A way to deal `count` tiles to the devices, each to equally many.
struct Split {
  int64_t count = 1;
  Ints tiles;  // For each device; empty if there is one tile.

  bool is_whole() const { return count == 1; }
  int64_t tile(size_t device) const { return is_whole() ? 0 : tiles[device]; }
  bool operator==(const Split&) const = default;
};
using Splits = std::vector<Split>;

// Cuts each tile of `major` as `minor` says.
Split operator*(const Split& major, const Split& minor);
Split joint(const Splits& splits);

// Whether every combination of tiles is held by equally many devices, so that one tensor can be cut in all these ways.
bool are_independent(const Splits& splits);

// Whether each device's tile of `fine` lies inside its tile of `coarse`.
bool refines(const Split& fine, const Split& coarse);

// The same groups of devices, with the tiles numbered in the order that they first occur.
Split unordered(Split split);

// For each device, a list of devices.
using Groups = std::vector<Ints>;

// For each device, one device for each tile of `along`, in order. All of them hold the same tiles of `others`.
Groups groups_along(const Split& along, const Splits& others);

struct Sharding {
  Splits dimensions;
  // The value is not yet combined across these tiles, which are unordered(): it is their sum, or what `combiner` says.
  Split partial;
  Op combiner = Op::Add;

  // Everything that tells devices apart.
  Splits all() const;
  Sharding combined() const { return {dimensions}; }
  bool operator==(const Sharding&) const = default;
};

inline Sharding replicated(const Type& type) { return {Splits(type.shape.size())}; }

// The type of one device's part.
Type local_type(Type type, const Sharding& sharding);

}  // namespace canter::spmd
