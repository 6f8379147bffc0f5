#include "passes/pipeline.h"

#include "passes/library/library.h"
#include "passes/passes.h"

namespace canter {
namespace {

// Whatever is still outside the core here has no way to run.
void refuse_other_ops(Module& module) {
  walk(module.functions[0].body, [](const Node& node) {
    if (!is_core(node.op)) fail_at(node, ErrorKind::Unsupported, "Canter cannot run this op");
  });
}

struct Pass {
  std::string_view name;
  void (*run)(Module&);
};

constexpr Pass kPasses[] = {
    {"promote-operands", promote_operands},
    {"lower-quantized", lower_quantized},
    {"resolve-custom-calls", resolve_custom_calls},
    {"lower-library", lower_library},
    {"decompose-ops", decompose_ops},
    {"sequence-combiners", sequence_combiners},
    {"split-complex", split_complex},
    {"expand-functions", expand_functions},
    {"normalize-elementwise", normalize_elementwise},
    {"remove-empty-tensors", remove_empty_tensors},
    {"refuse-other-ops", refuse_other_ops},
    {"simplify", simplify},
};

}  // namespace

void lower_to_core(Module& module, std::string_view entry, const std::vector<Attribute>& arguments, Dump& dump) {
  const auto print = [&] { return to_string(module); };
  dump.stage("input", [] {}, print);
  dump.stage("inline-calls", [&] { inline_calls(module, entry); }, print);
  dump.stage("flatten-tuples", [&] { flatten_tuples(module); }, print);
  dump.stage("refine-shapes", [&] { refine_shapes(module, arguments); }, print);
  for (const Pass& pass : kPasses) dump.stage(pass.name, [&] { pass.run(module); }, print);
}

}  // namespace canter
