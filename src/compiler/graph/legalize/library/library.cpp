#include "compiler/graph/legalize/library/library.h"

#include "abi/routines.h"
#include "compiler/graph/legalize/library/lowerings.h"

namespace canter::library {
namespace {

Value lower_fft(Builder& builder, const Node& node) {
  const Value x = node.operands[0];
  if (x.type().size() == 0 || node.type().size() == 0) return builder.splat(node.type(), 0);
  const std::string config =
      fmt::format("{}{}", node.attributes.text("fft_type"), node.attributes.ints("fft_length").size());
  return call_routine(builder, routine_name::kFft, config, {x}, node.types)[0];
}

std::optional<Values> lower_custom_call(Builder& builder, const Node& node) {
  const std::string& target = node.attributes.text("call_target_name");
  if (target.starts_with("check.") || node.attributes.find("config") != nullptr) return std::nullopt;
  if (target == "ApproxTopK") return lower_approximate_top_k(builder, node);
  if (target == "Qr") return lower_qr(builder, node);
  if (target == "ProductOfElementaryHouseholderReflectors") return Values{lower_reflector_product(builder, node)};
  return lower_foreign_call(builder, node);
}

std::optional<Values> lower(Builder& builder, Node& node) {
  switch (node.op) {
    case Op::Sort: return lower_sort(builder, node);
    case Op::TopK: return lower_top_k(builder, node);
    case Op::Fft: return Values{lower_fft(builder, node)};
    case Op::Cholesky: return Values{lower_cholesky(builder, node)};
    case Op::TriangularSolve: return Values{lower_triangular_solve(builder, node)};
    case Op::CustomCall: return lower_custom_call(builder, node);
    default: return std::nullopt;
  }
}

}  // namespace

Values call_routine(Builder& builder, std::string_view name, std::string config, Values operands,
                    std::vector<Type> results) {
  return builder
      .node(Op::CustomCall, std::move(operands), std::move(results),
            {{"call_target_name", std::string(name)}, {"config", std::move(config)}})
      ->results();
}

}  // namespace canter::library

namespace canter {

void lower_library(Module& module) { rewrite(module, module.functions[0].body, library::lower); }

}  // namespace canter
