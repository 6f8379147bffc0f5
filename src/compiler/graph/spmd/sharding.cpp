#include "compiler/graph/spmd/sharding.h"

#include <algorithm>

namespace canter::spmd {

Split operator*(const Split& major, const Split& minor) {
  if (major.is_whole() || minor.is_whole()) return major.is_whole() ? minor : major;
  Split result = {major.count * minor.count, major.tiles};
  for (size_t device = 0; device < result.tiles.size(); ++device) {
    result.tiles[device] = major.tiles[device] * minor.count + minor.tiles[device];
  }
  return result;
}

Split joint(const Splits& splits) {
  Split all;
  for (const Split& split : splits) all = all * split;
  return all;
}

bool are_independent(const Splits& splits) {
  Split all;
  for (const Split& split : splits) {
    all = all * split;
    if (!all.is_whole() && all.count > std::ssize(all.tiles)) return false;
  }
  Ints holders(all.count);
  for (const int64_t tile : all.tiles) ++holders[tile];
  return std::ranges::count(holders, holders[0]) == all.count;
}

bool refines(const Split& fine, const Split& coarse) {
  if (fine.count % coarse.count != 0) return false;
  for (size_t device = 0; device < coarse.tiles.size(); ++device) {
    if (fine.tiles[device] / (fine.count / coarse.count) != coarse.tiles[device]) return false;
  }
  return true;
}

Split unordered(Split split) {
  Ints numbers(split.count, -1);
  int64_t next = 0;
  for (int64_t& tile : split.tiles) {
    if (numbers[tile] < 0) numbers[tile] = next++;
    tile = numbers[tile];
  }
  return split;
}

Groups groups_along(const Split& along, const Splits& others) {
  const Split rest = joint(others);
  expect(are_independent({rest, along}), "a tensor's splits are independent");
  // Where several devices hold the same part, the first goes with the first, and so on.
  Groups holders(rest.count * along.count);
  Ints ranks;
  for (size_t device = 0; device < along.tiles.size(); ++device) {
    Ints& same = holders[rest.tile(device) * along.count + along.tiles[device]];
    ranks.push_back(std::ssize(same));
    same.push_back(static_cast<int64_t>(device));
  }
  Groups groups(ranks.size());
  for (size_t device = 0; device < groups.size(); ++device) {
    for (int64_t tile = 0; tile < along.count; ++tile) {
      groups[device].push_back(holders[rest.tile(device) * along.count + tile][ranks[device]]);
    }
  }
  return groups;
}

Splits Sharding::all() const {
  Splits splits = dimensions;
  splits.push_back(partial);
  return splits;
}

Type local_type(Type type, const Sharding& sharding) {
  for (size_t i = 0; i < type.shape.size(); ++i) type.shape[i] /= sharding.dimensions[i].count;
  return type;
}

}  // namespace canter::spmd
