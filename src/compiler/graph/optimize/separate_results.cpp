#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

// The associative op by which result `index` of the region combines its own two parameters, and nothing else.
std::optional<Op> own_combiner(const Region& region, size_t index) {
  const Region alone{.parameters = {region.parameters[index], region.parameters[region.results.size() + index]},
                     .results = {region.results[index]}};
  const Op op = combiner_op(alone);
  return op == Op::Parameter ? std::nullopt : std::optional(op);
}

}  // namespace

void separate_results(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    const size_t count = node.types.size();
    const bool scatters = node.op == Op::Scatter;
    if ((!scatters && node.op != Op::Reduce && node.op != Op::ReduceWindow) || count == 1) return std::nullopt;
    std::vector<Op> combiners;
    for (size_t i = 0; i < count; ++i) {
      const std::optional<Op> op = own_combiner(node.regions[0], i);
      if (!op) return std::nullopt;
      combiners.push_back(*op);
    }
    Values results;
    for (size_t i = 0; i < count; ++i) {
      const Values operands = scatters ? Values{node.operands[i], node.operands[count], node.operands[count + 1 + i]}
                                       : Values{node.operands[i], node.operands[count + i]};
      Region combiner = builder.combiner(combiners[i], node.regions[0].results[i].dtype());
      results.push_back(builder.node(node.op, operands, {node.types[i]}, node.attributes, {combiner})->result());
    }
    return results;
  });
}

}  // namespace canter
