#include "compiler/graph/legalize/pipeline.h"

#include "compiler/graph/ir/verify/verify.h"
#include "compiler/graph/legalize/library/library.h"
#include "compiler/graph/legalize/passes.h"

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

void run_pass(Dump& dump, std::string_view name, Module& module, const std::function<void(Module&)>& pass) {
  const Dump::Output output = {.print = [&] { return to_string(module); },
                               .verify = [&] { verify_after_pass(module); }};
  dump.stage(name, [&] { pass(module); }, output);
}

void lower_to_core(Module& module, std::string_view entry, const std::vector<Attribute>& arguments, Dump& dump) {
  run_pass(dump, "input", module, [](Module&) {});
  run_pass(dump, "inline-calls", module, [&](Module& it) { inline_calls(it, entry); });
  run_pass(dump, "flatten-tuples", module, flatten_tuples);
  run_pass(dump, "refine-shapes", module, [&](Module& it) { refine_shapes(it, arguments); });
  for (const Pass& pass : kPasses) run_pass(dump, pass.name, module, pass.run);
}

}  // namespace canter
