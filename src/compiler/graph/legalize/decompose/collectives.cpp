#include <algorithm>

#include "compiler/graph/ir/limits.h"
#include "compiler/graph/legalize/decompose/decompose.h"

namespace canter {

Values decompose_collective(Builder& builder, const Node& node) {
  const bool permutes = node.op == Op::CollectivePermute;
  const Attribute* groups = node.attributes.find(permutes ? "source_target_pairs" : "replica_groups");
  const Literal* ids = groups != nullptr ? groups->as<Literal>() : nullptr;
  bool alone = ids == nullptr || (ids->type().size() <= kMaxMembers &&
                                  std::ranges::all_of(ids->integers(), [](int64_t id) { return id <= 0; }));
  for (size_t i = 0; i < node.types.size(); ++i) alone &= node.types[i].shape == node.operands[i].shape();
  if (!alone) fail_at(node, ErrorKind::Unsupported, "it joins several devices, and Canter runs on one");

  if (permutes && (ids == nullptr || ids->type().size() == 0)) return {builder.splat(node.type(), 0)};
  Values results;
  for (size_t i = 0; i < node.types.size(); ++i)
    results.push_back(builder.convert(node.operands[i], node.types[i].dtype));
  return results;
}

}  // namespace canter
