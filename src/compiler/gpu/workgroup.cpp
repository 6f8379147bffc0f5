#include "compiler/gpu/workgroup.h"

#include "compiler/kernel/index.h"

namespace canter::gpu {
namespace {

constexpr int64_t kFanIn = 4;

}  // namespace

Expr keep(Shader& shader, Block& block, Expr value) {
  const Variable variable(shader, value->type);
  block.push_back(write_all({variable.becomes(value)}));
  return *variable;
}

// A tree. At each level, an invocation adds the earlier siblings of the node that it is under to what is before it.
TeamScan scan_over_team(Shader& shader, Block& block, Kind op, Expr value, int64_t team_size) {
  const Expr identity = identity_of(op, *shader.pool, value->type);
  TeamScan scan = {identity, value};
  for (int64_t span = 1; span < team_size; span *= kFanIn) {
    const int64_t fan_in = std::min(kFanIn, team_size / span);
    const int nodes = shader.add_array(MemorySpace::Workgroup, value->type, shader.invocation.extent() / span);
    const Expr node = floor_div(shader.invocation, span);
    block.push_back(write_all({{nodes, node, scan.total, in_range(floor_mod(shader.invocation, span), 1)}}));
    block.push_back(barrier());

    Exprs siblings;
    for (int64_t i = 0; i < fan_in; ++i) siblings.push_back(shader.read(nodes, floor_div(node, fan_in) * fan_in + i));
    Expr earlier = identity;
    for (int64_t i = 0; i + 1 < fan_in; ++i)
      earlier = select(in_range(floor_mod(node, fan_in), i + 1), earlier, binary(op, earlier, siblings[i]));
    scan.before = keep(shader, block, binary(op, earlier, scan.before));
    scan.total = binary(op, siblings[0], siblings[1]);
    if (fan_in == 4) scan.total = binary(op, scan.total, binary(op, siblings[2], siblings[3]));
  }
  return scan;
}

}  // namespace canter::gpu
