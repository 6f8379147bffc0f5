#include <algorithm>

#include "compiler/graph/ir/verify/verify.h"
#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/legalize/pipeline.h"

namespace canter {
namespace {

// Hints about placement, which pass their operands through.
constexpr std::string_view kHints[] = {"LayoutConstraint",         "MoveToDevice",         "MoveToHost",
                                       "SPMDFullToShardShape",     "SPMDShardToFullShape", "Sharding",
                                       "annotate_device_placement"};

// Older exporters wrap the ops that StableHLO lacks in calls such as @mhlo.topk.
void unwrap(Node& node, std::string_view name) {
  const std::optional<Op> op = name == "topk"  ? Op::TopK
                               : name == "tan" ? Op::Tan
                                               : find_op(fmt::format("chlo.{}", name));
  if (!op || (*op != Op::TopK && info(*op).kind != OpKind::Elementwise)) return;
  node.op = *op;
  node.attributes = {};
  if (*op == Op::TopK)
    node.attributes.set("k", node.types.empty() || node.type().rank() == 0 ? 0 : node.type().shape.back());
  check_node(node);
}

}  // namespace

void resolve_custom_calls(Module& module) {
  retype(module.functions[0].body, [](Type& type) { type.is_buffer = false; });
  bool has_comparator = false;
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    has_comparator |= node.op == Op::Sort || (node.op == Op::CustomCall && !node.regions.empty());
    if (node.op != Op::CustomCall) return std::nullopt;
    const std::string target = node.attributes.text("call_target_name");
    if (target == "dce_sink" && node.types.empty()) return Values();
    if (target == "CreateBuffer") return Values{builder.splat(node.type(), 0)};
    if (target == "Pin" || target == "Unpin") return node.operands;
    if (std::ranges::find(kHints, target) != std::end(kHints)) {
      if (types_of(node.operands) == node.types) return node.operands;
      fail_at(node, ErrorKind::Unsupported, "the program is split over several devices, and Canter runs on one");
    }
    if (target.starts_with("mhlo.")) unwrap(node, std::string_view(target).substr(target.find('.') + 1));
    return std::nullopt;
  });
  if (has_comparator) simplify(module);
}

}  // namespace canter
