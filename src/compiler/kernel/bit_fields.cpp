#include "compiler/kernel/bit_fields.h"

#include <algorithm>
#include <array>
#include <bit>

#include "compiler/kernel/index.h"

namespace canter::kernel {
namespace {

using Fill = BitField::Fill;

constexpr int64_t kLeastBytes = 1024;
constexpr size_t kMostNodes = 400;
constexpr int64_t kMostFields = 16;  // In one element.

// `top` is what comes in from above when the field reaches the top of its `width` bits.
Fill fill_after(const BitField& field, int width, Fill top) {
  if (field.place + field.bits == width) return top;
  return field.fill == Fill::Sign && top == Fill::Zeros ? Fill::Unknown : field.fill;
}

std::optional<BitField> shifted_right(BitField field, int width, int count, Fill top) {
  const int dropped = count - field.place;
  if (dropped < 0 || dropped >= field.bits) return std::nullopt;
  return BitField{field.load, field.first + dropped, field.bits - dropped, 0, fill_after(field, width, top)};
}

std::optional<BitField> low_bits(BitField field, int count, Fill fill) {
  if (field.place + field.bits < count) return field.fill == Fill::Zeros ? std::optional(field) : std::nullopt;
  if (count <= field.place) return std::nullopt;
  return BitField{field.load, field.first, count - field.place, field.place, fill};
}

bool is_packed_load(Expr node) {
  return node.is(Kind::Load) && !is_floating(node->type) && !LoadView(node).is_written &&
         LoadView(node).size * bytes_of(node->type) >= kLeastBytes;
}

// The node as a LoadNibble, if it is one nibble of a plain load.
Expr as_nibble(Expr node) {
  const std::optional<BitField> field = bit_field_of(node);
  if (!field || field->bits != 4 || field->first % 4 != 0 || field->place != 0 || field->fill == Fill::Unknown)
    return {};
  Expr nibble = field->load;
  if (nibble.is(Kind::Load)) {
    if (!is_packed_load(nibble)) return {};
    const int64_t each = bits_of(nibble->type) / 4;
    nibble = make(Kind::LoadNibble, Scalar::I32, std::array{nibble[0] * each + field->first / 4}, nibble->imm,
                  std::array<int64_t, 2>{LoadView(nibble).size * each, 0});
  }
  return cast(field->fill == Fill::Sign ? signed_shift(nibble << 28, 28) : nibble, node->type);
}

Exprs nibbles_in(Expr root) {
  Exprs found = post_order({root});
  std::erase_if(found, [](Expr node) { return !node.is(Kind::LoadNibble); });
  return found;
}

// The variable that an expression depends on, if there is just one.
Expr only_var(Expr root) {
  if (root->vars.count() != 1) return {};
  const Exprs nodes = post_order({root});
  const auto found = std::ranges::find_if(nodes, [&](Expr node) { return node.is(Kind::Var) && root.uses(node); });
  return found == nodes.end() ? Expr() : *found;
}

class NibbleFinder {
 public:
  explicit NibbleFinder(const KnownElements& known) : known_(known) {}

  // With `choosers` empty, it finds only the nibbles at fixed places of their elements.
  Substitution finder(const Exprs& choosers) const {
    return Substitution([this, choosers](Expr old, std::span<const Expr> args) -> Expr {
      if (args.empty()) return {};
      const Expr node = with_arguments(old, args);
      if (node.is(Kind::Load) && node[0].is(Kind::Const)) {
        const Expr element = known_(static_cast<int>(node->imm), node[0]->imm);
        return element && element->type == node->type ? element : node;
      }
      if (const Expr nibble = as_nibble(node)) return nibble;
      if (!node.is(Kind::And) && !node.is(Kind::Select) && !node.is(Kind::Sar) && !node.is(Kind::Shr)) return node;
      for (Expr var : choosers) {
        if (const Expr chosen = node.uses(var) ? chosen_by(node, var) : Expr()) return chosen;
      }
      return node;
    });
  }

 private:
  // `node` with one LoadNibble, if it is the same function of evenly spaced nibbles for each value of `var`.
  Expr chosen_by(Expr node, Expr var) const {
    Expr first;
    Expr function;
    int64_t spacing = 0;
    for (int64_t i = 0; i < var.extent(); ++i) {
      const Expr instance = finder({})(Substitution(var, var.like_bits(i))(node));
      const Exprs nibbles = nibbles_in(instance);
      if (nibbles.size() != 1) return {};
      if (i == 0) std::tie(first, function) = std::pair(nibbles[0], instance);
      const Expr distance = nibbles[0][0] - first[0];
      if (i == 1 && distance.is(Kind::Const)) spacing = distance->imm;
      const bool alike = nibbles[0]->imm == first->imm && Substitution(nibbles[0], first)(instance) == function;
      if (!alike || !distance.is_constant(i * spacing)) return {};
    }
    return Substitution(first, with_arguments(first, std::array{first[0] + var * spacing}))(function);
  }

  const KnownElements& known_;
};

// Where a concatenation of nibbles chooses its part by a variable's high digit, makes that a variable of its own.
void split_at_parts(Kernel& kernel) {
  for (Expr node : post_order(roots_of(kernel.stores))) {
    if (!node.is(Kind::Select) || !node[0].is(Kind::InRange) || nibbles_in(node[1]).empty()) continue;
    const Expr var = only_var(node[0]);
    const int64_t part = node[0]->imm;
    if (var && stride_of(node[0][0], var) == 1 && part > 1 && var.extent() % part == 0 &&
        var.extent() / part <= kMostFields && split_var(kernel, var, part)) {
      return;
    }
  }
}

// The short variables that say how far to shift, or which part to take.
Exprs find_choosers(const Kernel& kernel) {
  Exprs choosers;
  for (Expr node : post_order(roots_of(kernel.stores))) {
    const bool shifts = node.is(Kind::Shr) || node.is(Kind::Sar) || node.is(Kind::Shl);
    const Expr var = shifts ? only_var(node[1]) : (node.is(Kind::Select) ? only_var(node[0]) : Expr());
    if (var && var.extent() <= kMostFields && std::ranges::find(choosers, var) == choosers.end())
      choosers.push_back(var);
  }
  return choosers;
}

}  // namespace

std::optional<BitField> bit_field_of(Expr integer) {
  if (is_floating(integer->type) || integer->type == Scalar::Bool) return std::nullopt;
  const int width = bits_of(integer->type);
  if (is_load(integer)) return BitField{integer, 0, integer.is(Kind::Load) ? width : 4};
  const bool casts = integer.is(Kind::Cast) || integer.is(Kind::UCast);
  if (!casts && (integer->args.size() != 2 || !integer[1].is(Kind::Const))) return std::nullopt;
  std::optional<BitField> field = bit_field_of(integer[0]);
  if (!field) return std::nullopt;
  if (casts) {
    if (field->place + field->bits >= width) return low_bits(*field, width, Fill::Zeros);
    if (width > bits_of(integer[0]->type))
      field->fill = fill_after(*field, bits_of(integer[0]->type), integer.is(Kind::Cast) ? Fill::Sign : Fill::Zeros);
    return field;
  }

  const auto value = static_cast<uint64_t>(integer[1]->imm);
  const int count = static_cast<int>(std::min<uint64_t>(value, width));
  const bool is_power = integer[1]->imm > 0 && std::has_single_bit(value);
  switch (integer->kind) {
    case Kind::Shr: return shifted_right(*field, width, count, Fill::Zeros);
    case Kind::Sar: return shifted_right(*field, width, count, Fill::Sign);
    case Kind::UDiv:
      return is_power ? shifted_right(*field, width, std::countr_zero(value), Fill::Zeros) : std::nullopt;
    case Kind::URem: return is_power ? low_bits(*field, std::countr_zero(value), Fill::Zeros) : std::nullopt;
    case Kind::And:
      return std::has_single_bit(value + 1) ? low_bits(*field, std::countr_one(value), Fill::Zeros) : std::nullopt;
    case Kind::Shl:
      field->place += count;
      return field->place + field->bits < width ? field : low_bits(*field, width, Fill::Zeros);
    default: return std::nullopt;
  }
}

bool find_nibbles(Kernel& kernel, const KnownElements& known) {
  const Exprs before = roots_of(kernel.stores);
  if (std::ranges::none_of(before, [](Expr root) { return root->reduces; })) return false;
  const Exprs nodes = post_order(before);
  auto unpacks = [](Expr node) { return node.is(Kind::And) || node.is(Kind::URem) || node.is(Kind::Sar); };
  if (nodes.size() > kMostNodes || std::ranges::none_of(nodes, is_packed_load) || std::ranges::none_of(nodes, unpacks))
    return false;

  const NibbleFinder nibbles(known);
  auto apply = [&](const Exprs& choosers) {
    Substitution finder = nibbles.finder(choosers);
    kernel.stores = substitute(kernel.stores, finder);
  };
  apply({});
  split_at_parts(kernel);
  apply(find_choosers(kernel));
  return roots_of(kernel.stores) != before;
}

}  // namespace canter::kernel
