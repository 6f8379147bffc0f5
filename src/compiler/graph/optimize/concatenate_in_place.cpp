#include <algorithm>

#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

// What a chain of views and elementwise ops starts from, following each one's first operand.
Value origin_of(Value x) {
  while (info(x.node->op).kind == OpKind::View || info(x.node->op).kind == OpKind::Elementwise) x = x.node->operands[0];
  return x;
}

// Whether the parts are the fields of the same packed integers.
bool unpacks(const Node& node) {
  const Value origin = origin_of(node.operands[0]);
  return is_integer(origin.dtype()) && std::ssize(node.operands) * 4 <= bit_width(origin.dtype()) &&
         std::ranges::all_of(node.operands, [&](Value part) {
           return info(part.node->op).kind == OpKind::Elementwise && origin_of(part) == origin;
         });
}

// A fused concatenation computes every part for every element and chooses one. That is no waste where the choice is
// made early or is cheap.
bool is_worth_fusing(const Node& node) {
  constexpr int64_t kUnrolledRun = 8;       // Elements. Unrolling then makes the choice at compile time.
  constexpr int64_t kVectorElements = 16;   // A part that is shorter would be written with masks.
  constexpr int64_t kWorthAKernel = 16384;  // Elements, from which one kernel for each part pays.
  constexpr int64_t kFewParts = 4;

  const Ints& shape = node.type().shape;
  const int64_t size = node.type().size();
  const int64_t run = product(Ints(shape.begin() + node.attributes.integer("dimension"), shape.end()));
  if (run <= kUnrolledRun || size <= kVectorElements || unpacks(node)) return true;

  const auto parts = std::ssize(node.operands);
  if (parts > kFewParts) return false;
  const auto is_view = [](Value part) { return info(part.node->op).kind == OpKind::View; };
  const bool only_loads = parts < kFewParts && std::ranges::all_of(node.operands, is_view);
  return only_loads || size <= kWorthAKernel || run < kVectorElements * parts;
}

}  // namespace

void concatenate_in_place(Module& module) {
  Region& body = module.functions[0].body;
  std::vector<Node*> in_combiners;
  walk(body, [&](Node& node) {
    if (node.op == Op::While || node.op == Op::Case) return;
    for (const Region& region : node.regions) walk(region, [&](Node& inner) { in_combiners.push_back(&inner); });
  });
  std::ranges::sort(in_combiners);
  rewrite(module, body, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op != Op::Concatenate || is_worth_fusing(node) || std::ranges::binary_search(in_combiners, &node))
      return std::nullopt;
    const int64_t dimension = node.attributes.integer("dimension");
    Value whole = undefined(builder, node.type());
    Values start(node.type().rank(), builder.splat({DType::I64, {}}, 0));
    int64_t offset = 0;
    for (const Value& part : node.operands) {
      start[dimension] = builder.splat({DType::I64, {}}, static_cast<double>(offset));
      whole = builder.dynamic_update_slice(whole, part, start);
      offset += part.shape()[dimension];
    }
    return Values{whole};
  });
}

}  // namespace canter
