#include "compiler/graph/reader/bytecode/op_forms.h"

#include <algorithm>
#include <string>

#include "compiler/graph/reader/globals.h"

namespace canter::bytecode {
namespace {

// A VHLO op stores the attributes of its row in the op table, but for these differences.
struct Difference {
  std::string_view op;
  std::vector<std::string_view> added;
  std::vector<std::string_view> removed;
};

std::vector<Difference> differences() {
  return {
      {"collective_broadcast_v1", {}, {"has_dynamic_root"}},
      {"custom_call_v2", {"result_tilings"}, {}},
      {"dot_general_v2",
       {"lhs_precision_type", "rhs_precision_type", "accumulation_type", "lhs_component_count", "rhs_component_count",
        "num_primitive_operations", "allow_imprecise_accumulation"},
       {}},
      {"dynamic_conv_v1", {"padding"}, {}},
      {"dynamic_gather_v1", {}, {"operand_batching_dims", "start_indices_batching_dims"}},
      {"gather_v1", {}, {"operand_batching_dims", "start_indices_batching_dims"}},
      {"recv_v1", {}, {"source_target_pairs"}},
      {"scatter_v1", {}, {"input_batching_dims", "scatter_indices_batching_dims"}},
      {"send_v1", {}, {"source_target_pairs"}},
  };
}

OpForm vhlo_form(std::string_view name) {
  using enum OpForm::Role;
  if (name == "return_v1") return {Return};
  if (name == "func_v1") {
    return {OpForm::Role::Function, {}, {"arg_attrs", "function_type", "res_attrs", "sym_name", "sym_visibility"}};
  }
  if (!name.ends_with("_v1") && !name.ends_with("_v2")) return {};
  const std::string_view base = name.substr(0, name.size() - 3);
  const std::optional<Op> op = base == "call" ? Op::Call : find_op(base);
  if (!op || base.find('.') != std::string_view::npos) return {};

  if (name.ends_with("_v2") && info(*op).kind == OpKind::Elementwise)
    return {OpForm::Role::Node, *op, {"result_accuracy"}};
  OpForm form{OpForm::Role::Node, *op};
  for (const AttributeInfo& attribute : info(*op).attributes) form.properties.push_back(attribute.name);
  if (form.properties.empty()) return form;
  for (const Difference& difference : differences()) {
    if (difference.op != name) continue;
    for (std::string_view added : difference.added) form.properties.push_back(added);
    for (std::string_view removed : difference.removed) std::erase(form.properties, removed);
  }
  std::ranges::sort(form.properties);
  return form;
}

}  // namespace

OpForm form_of(const OpName& name) {
  if (name.dialect == "vhlo") return vhlo_form(name.name);
  const std::string full = fmt::format("{}.{}", name.dialect, name.name);
  if (full == "builtin.module") return {OpForm::Role::Module};
  if (full == "sdy.mesh") return {OpForm::Role::Mesh, {}, {"mesh", "sym_name"}};
  if (full == "ml_program.global") {
    return {OpForm::Role::Global, {}, {"is_mutable?", "sym_name", "sym_visibility?", "type", "value?"}};
  }
  if (Attributes unused; resolve_global_op(full, unused)) {
    return {OpForm::Role::Node, Op::CustomCall, {"global"}, full == kGlobalStore ? kGlobalStore : kGlobalLoad};
  }
  if (full == "sdy.return") return {OpForm::Role::Return};
  const std::optional<Op> op = find_op(full);
  if (op == Op::ShardingConstraint || op == Op::Reshard) return {OpForm::Role::Node, *op, {"sharding"}};
  if (op == Op::ManualComputation) return {OpForm::Role::Node, *op, {"in_shardings", "manual_axes", "out_shardings"}};
  if (op && (name.dialect == "sdy" || name.dialect == "builtin")) return {OpForm::Role::Node, *op};
  return {};
}

}  // namespace canter::bytecode
