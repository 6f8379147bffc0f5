#include <cmath>
#include <limits>
#include <unordered_map>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/optimize/combiners.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Elements, from which two plain reductions beat one of pairs. That one would gather from rows too long to unroll.
constexpr int64_t kShortestRow = 9;
constexpr int64_t kShortestColumn = 32;

// The results of a region that only compares its parameters and chooses among them; nothing if it does more.
std::vector<double> run_choices(const Region& region, const std::vector<double>& arguments) {
  std::unordered_map<const Node*, double> values;
  for (size_t i = 0; i < arguments.size(); ++i) values[region.parameters[i].node] = arguments[i];
  auto read = [&](const Values& wanted) {
    std::vector<double> found;
    for (const Value& value : wanted) {
      if (!values.contains(value.node)) return std::vector<double>();
      found.push_back(values[value.node]);
    }
    return found;
  };
  for (const Node* node : region.nodes) {
    const std::vector<double> x = read(node->operands);
    if (x.size() < 2) return {};
    const bool logical = node->type().dtype == DType::Bool;
    if (node->op == Op::Select) {
      values[node] = x[0] != 0 ? x[1] : x[2];
    } else if (logical && (node->op == Op::And || node->op == Op::Or)) {
      values[node] = node->op == Op::And ? std::min(x[0], x[1]) : std::max(x[0], x[1]);
    } else if (node->op == Op::Compare && node->attributes.text("compare_type") != "TOTALORDER") {
      const std::string& direction = node->attributes.text("comparison_direction");
      const bool strict = direction[0] == 'L' ? x[0] < x[1] : direction[0] == 'G' && x[0] > x[1];
      const bool equal = x[0] == x[1] && (direction == "EQ" || direction[1] == 'E');
      values[node] = (direction == "NE" ? x[0] != x[1] : strict || equal) ? 1 : 0;
    } else {
      return {};
    }
  }
  return read(region.results);
}

// Such a region sees only the order of its arguments, so trying each order shows what it does: here, whether it
// keeps the earlier of two elements unless the later one is further in the direction of `sign`, as NaN is.
bool picks_first_extreme(const Region& region, double sign, bool has_nan) {
  for (const double earlier : {0.25, 0.5, kNan}) {
    for (const double later : {0.25, 0.5, kNan}) {
      if (!has_nan && std::isnan(earlier + later)) continue;
      const bool keeps = std::isnan(earlier) || sign * earlier >= sign * later;
      const std::vector<double> picked = run_choices(region, {earlier, 2, later, 3});
      const double best = keeps ? earlier : later;
      if (picked.empty() || picked[1] != (keeps ? 2 : 3)) return false;
      if (std::isnan(best) ? !std::isnan(picked[0]) : picked[0] != best) return false;
    }
  }
  return true;
}

bool counts_along(Value value, int64_t dimension) {
  const Node& node = *value.node;
  if (node.op == Op::Iota) return node.attributes.integer("iota_dimension") == dimension;
  return node.op == Op::BroadcastInDim && node.attributes.ints("broadcast_dimensions") == Ints{dimension} &&
         node.operands[0].shape()[0] == value.shape()[dimension] && counts_along(node.operands[0], 0);
}

}  // namespace

void find_arg_extremes(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) -> std::optional<Values> {
    if (node.op != Op::Reduce || node.types.size() != 2) return std::nullopt;
    const Ints& dimensions = node.attributes.ints("dimensions");
    const Value x = node.operands[0];
    const Value places = node.operands[1];
    const Node& first_place = *node.operands[3].node;
    if (dimensions.size() != 1 || !counts_along(places, dimensions[0]) || !is_integer(places.dtype()) ||
        bit_width(places.dtype()) < 32 || first_place.op != Op::Constant ||
        first_place.attributes.literal("value").bits(0) != 0) {
      return std::nullopt;
    }
    const int64_t count = x.shape()[dimensions[0]];
    const int64_t shortest = dimensions[0] + 1 == x.type().rank() ? kShortestRow : kShortestColumn;
    const double sign = is_identity(Op::Maximum, node.operands[2]) ? 1 : -1;
    const Op extreme = sign > 0 ? Op::Maximum : Op::Minimum;
    if (count < shortest || count > INT32_MAX || !is_identity(extreme, node.operands[2]) ||
        !picks_first_extreme(node.regions[0], sign, is_float(x.dtype()))) {
      return std::nullopt;
    }
    const Value best = builder.reduce(extreme, x, node.operands[2], dimensions);
    const Value spread = builder.broadcast(best, x.shape(), other_dimensions(x.type().rank(), dimensions));
    const Value hits = builder.binary(Op::Or, builder.compare("EQ", x, spread), builder.compare("NE", x, x));
    const Type counters(DType::I32, x.shape());
    const Value candidates =
        builder.select(hits, builder.iota(counters, dimensions[0]), builder.splat(counters, INT32_MAX));
    const Value first = builder.reduce(Op::Minimum, candidates, builder.splat({DType::I32, {}}, INT32_MAX), dimensions);
    return Values{best, builder.convert(first, places.dtype())};
  });
}

}  // namespace canter
