// Contractions read their operands in any layout, but two kinds of layout are worth a copy.
#include <algorithm>
#include <array>

#include "compiler/graph/ir/dimensions.h"
#include "compiler/graph/optimize/building.h"
#include "compiler/graph/optimize/passes.h"

namespace canter {
namespace {

constexpr int64_t kFewColumns = 8;     // Up to here a product is a few GEMVs side by side.
constexpr int64_t kLongRun = 32;       // Elements that lie together, which is enough for vectors and for the caches.
constexpr int64_t kLongK = 128;        // Pays for summing a vector's lanes for each result.
constexpr int64_t kWorthCopying = 32;  // Uses of each element.

// One operand of a DotGeneral, and the roles of its dimensions.
struct Operand {
  Operand(const Node& dot, size_t number)
      : side(number == 0 ? "lhs" : "rhs"),
        value(dot.operands[number]),
        batch(dot.attributes.ints(side + "_batching_dimensions")),
        contracting(dot.attributes.ints(side + "_contracting_dimensions")),
        free(other_dimensions(value.type().rank(), concatenated(batch, contracting))) {}

  int64_t size_of(const Ints& dimensions) const { return product(pick(value.shape(), dimensions)); }

  // The dimensions that are longer than 1, as they lie in memory.
  Ints in_memory_order() const {
    Ints order = sequence(value.type().rank());
    if (value.node->op == Op::Transpose) {
      const Ints& permutation = value.node->attributes.ints("permutation");
      std::ranges::sort(order, {}, [&](int64_t dimension) { return permutation[dimension]; });
    }
    std::erase_if(order, [&](int64_t dimension) { return value.shape()[dimension] == 1; });
    return order;
  }

  bool ends_with_k() const { return contains(contracting, in_memory_order().back()); }

  // Whether other dimensions come between these, and leave only a short run of them at the end.
  bool is_scattered(const Ints& dimensions) const {
    const Ints order = in_memory_order();
    auto next = std::find_if(order.rbegin(), order.rend(), [&](int64_t other) { return contains(dimensions, other); });
    int64_t run = 1;
    for (; next != order.rend() && contains(dimensions, *next); ++next) run *= value.shape()[*next];
    return run < std::min(size_of(dimensions), kLongRun);
  }

  std::string side;
  Value value;
  Ints batch, contracting, free;
};

// Gives the dot a copy of the operand in which K comes last, or else just after the batch.
void copy_operand(Builder& builder, Node& dot, size_t number, bool k_last) {
  const Operand operand(dot, number);
  const Ints rest =
      k_last ? concatenated(operand.free, operand.contracting) : concatenated(operand.contracting, operand.free);
  const Ints order = concatenated(operand.batch, rest);
  dot.operands[number] = materialize(builder, builder.transpose(operand.value, order));
  const auto moved = [&](Ints dimensions) {
    for (int64_t& dimension : dimensions) dimension = position(order, dimension);
    return dimensions;
  };
  dot.attributes.set(operand.side + "_batching_dimensions", moved(operand.batch));
  dot.attributes.set(operand.side + "_contracting_dimensions", moved(operand.contracting));
}

std::optional<Values> lay_out(Builder& builder, Node& dot) {
  const std::array operands = {Operand(dot, 0), Operand(dot, 1)};
  const int64_t k = operands[0].size_of(operands[0].contracting);
  const size_t small = operands[0].value.type().size() < operands[1].value.type().size() ? 0 : 1;
  const int64_t columns = operands[small].size_of(operands[small].free);
  const int64_t rows = operands[1 - small].size_of(operands[1 - small].free);
  if (k < kLongRun || rows < kWorthCopying) return std::nullopt;

  // With a few columns, vectors run across them if they fill one, and otherwise along K if that is long.
  if (columns <= kFewColumns) {
    const bool is_along_k = columns < kFewColumns && (k >= kLongK || columns < kFewColumns / 2);
    if (is_along_k && operands[1 - small].ends_with_k() && !operands[small].ends_with_k())
      copy_operand(builder, dot, small, true);
    return std::nullopt;
  }

  // An einsum that interleaves short dimensions becomes a plain GEMM between transposes.
  const auto is_scattered = [](const Operand& x) { return x.is_scattered(x.contracting) || x.is_scattered(x.free); };
  if (columns < kWorthCopying || std::ranges::none_of(operands, is_scattered)) return std::nullopt;
  copy_operand(builder, dot, 0, true);
  copy_operand(builder, dot, 1, false);
  return Values{materialize(builder, builder.op(Op::DotGeneral, dot.operands, dot.type(), dot.attributes))};
}

}  // namespace

void lay_out_operands(Module& module) {
  rewrite(module, [](Builder& builder, Node& node) {
    return node.op == Op::DotGeneral ? lay_out(builder, node) : std::nullopt;
  });
}

}  // namespace canter
