#include "compiler/graph/ir/dimensions.h"

namespace canter {

Ints concatenated(Ints first, const Ints& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Ints pick(const Ints& list, const Ints& indices) {
  Ints result;
  result.reserve(indices.size());
  for (int64_t i : indices) result.push_back(list[i]);
  return result;
}

Ints shifted(Ints list, int64_t offset) {
  for (int64_t& value : list) value += offset;
  return list;
}

Ints other_dimensions(int64_t rank, const Ints& taken) {
  Ints result = sequence(rank);
  std::erase_if(result, [&](int64_t dimension) { return contains(taken, dimension); });
  return result;
}

Ints broadcast_placement(const Node& node, int64_t operand_rank, int64_t result_rank) {
  const Ints& given = node.attributes.ints("broadcast_dimensions");
  if (operand_rank < result_rank && !given.empty()) return given;
  return shifted(sequence(operand_rank), result_rank - operand_rank);
}

}  // namespace canter
