#include <algorithm>
#include <array>

#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

// Those that take an accuracy, and are not rounded correctly anyway.
constexpr std::array kFunctions = {Op::Cbrt, Op::Cosine,     Op::Exponential, Op::ExponentialMinusOne,
                                   Op::Log,  Op::LogPlusOne, Op::Logistic,    Op::Rsqrt,
                                   Op::Sine, Op::Tan,        Op::Tanh};

bool asks_for_f64(const Node& node) {
  if (node.types.size() != 1 || node.type().dtype != DType::F32) return false;
  if (std::ranges::count(kFunctions, node.op) > 0) return node.attributes.find("result_accuracy") != nullptr;
  const Attribute* algorithm = node.op == Op::DotGeneral ? node.attributes.find("algorithm") : nullptr;
  return algorithm != nullptr && algorithm->as<Attributes>()->text("accumulation_type") == "f64";
}

}  // namespace

void meet_accuracies(Module& module) {
  bool any = false;
  walk(module.functions[0].body, [&](const Node& node) { any |= asks_for_f64(node); });
  if (!any) return;
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (!asks_for_f64(node)) return std::nullopt;
    Values operands;
    for (Value operand : node.operands) operands.push_back(builder.convert(operand, DType::F64));
    const Value wide = builder.op(node.op, operands, {DType::F64, node.type().shape}, node.attributes);
    return Values{builder.convert(wide, DType::F32)};
  });
}

}  // namespace canter
