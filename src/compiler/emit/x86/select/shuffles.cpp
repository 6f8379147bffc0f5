// Shuffle nodes.
#include <algorithm>

#include "compiler/emit/machine/addressing.h"
#include "compiler/emit/x86/select/byte_shuffles.h"
#include "compiler/emit/x86/select/selector.h"

namespace canter::cpu::x86 {

Register Selector::broadcast(Register scalar, Scalar type, int lanes) {
  const int size = bytes_of(type);
  if (type == Scalar::Bool) return code_.add(mask::kFromGeneral, 16, {code_.add(general::kNeg, 8, {scalar})});
  return code_.add(is_real(type) ? vector::broadcast(size) : vector::broadcast_general(size), width_for(size * lanes),
                   {scalar});
}

Register Selector::splat(Expr scalar, int lanes) {
  if (lanes == 1 || scalar.is(Kind::Const)) return value(scalar, lanes);
  if (scalar.is(Kind::Bitcast)) return value(scalar[0], lanes);
  // Memory spreads an element for nothing.
  if (scalar.is(Kind::Load)) return load(scalar, lanes);
  return broadcast(value(scalar), scalar->type, lanes);
}

Register Selector::shuffle_mask(Expr node) {
  const int lanes = std::max(node[0]->lanes, node[1]->lanes);
  const auto is_gap = [](int64_t pick, int64_t next) { return next != pick + 1; };
  const bool is_run = node->ints.back() < lanes && std::ranges::adjacent_find(node->ints, is_gap) == node->ints.end();
  if (is_run && node->lanes > 1) return code_.add(mask::kShiftRight, 16, {value(node[0], lanes)}, node->ints[0]);
  const Scalar type = std::max<int>(lanes, node->lanes) > 16 ? Scalar::I8 : Scalar::I32;
  const Expr picked =
      permute(unsigned_cast(node[0], type), unsigned_cast(node[1], type), {node->ints.begin(), node->ints.end()});
  return value(unequal(picked, picked.like_bits(0)));
}

Register Selector::shuffle(Expr node) {
  const int lanes = std::max(node[0]->lanes, node[1]->lanes);
  if (lanes == 1 && node[0] == node[1]) return splat(node[0], node->lanes);
  if (node->type == Scalar::Bool) return shuffle_mask(node);
  const int size = bytes_of(node->type);
  if (size * lanes > kVectorBytes) decline("a shuffle of what fills more than a register");

  ByteShuffle shuffle{.sources = {in_vector(node[0], lanes), in_vector(node[1], lanes)}};
  for (const int64_t pick : node->ints) {
    const auto first = static_cast<int>(pick / lanes * kVectorBytes + pick % lanes * size);
    for (int byte = 0; byte < size; ++byte) shuffle.picks.push_back(first + byte);
  }
  return from_vector(shuffle_bytes(code_, std::move(shuffle), target_.cpu.has_byte_permutes), node->type, node->lanes);
}

}  // namespace canter::cpu::x86
