#include <algorithm>

#include "optimize/passes.h"

namespace canter {

void find_scans(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op != Op::ReduceWindow || node.types.size() != 1 || node.type() != node.operands[0].type())
      return std::nullopt;
    const Ints ones(node.type().rank(), 1);
    for (const char* name : {"window_strides", "base_dilations", "window_dilations"}) {
      if (node.attributes.ints(name) != ones) return std::nullopt;
    }
    const Ints& window = node.attributes.ints("window_dimensions");
    const Ints& padding = node.attributes.ints("padding");
    if (std::ranges::count(window, 1) + 1 != std::ssize(window)) return std::nullopt;
    const int64_t dimension = std::ranges::max_element(window) - window.begin();
    const bool reverse = padding[2 * dimension] == 0;
    Ints wanted(padding.size(), 0);
    wanted[2 * dimension + (reverse ? 1 : 0)] = window[dimension] - 1;
    if (padding != wanted || window[dimension] < node.type().shape[dimension]) return std::nullopt;
    const Attributes attributes = {{"dimension", dimension}, {"reverse", reverse}};
    return Values{builder.node(Op::Scan, node.operands, node.types, attributes, std::move(node.regions))->result()};
  });
}

}  // namespace canter
