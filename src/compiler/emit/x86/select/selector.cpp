#include "compiler/emit/x86/select/selector.h"

#include <algorithm>

#include "compiler/emit/machine/expand.h"
#include "compiler/emit/x86/select/byte_shuffles.h"
#include "support/error.h"

namespace canter::cpu::x86 {

Selector::Selector(const Procedure& procedure, const Target& target)
    : procedure_(procedure), target_(target), pool_(*procedure.pool), placement_(0, [this](int& from, int& to) {
        from = code_.block();
        code_.move_to(to);
      }) {}

Code Selector::run(std::vector<std::string>& imports) && {
  if (std::ranges::count(procedure_.buffers, MemorySpace::Matrix, &Buffer::space) > 0) decline("AMX");
  for (Pieces& pieces : find_stack_pieces(procedure_)) {
    StackSlot slot{code_.reserve(procedure_.stack_slots[stack_.size()]), std::move(pieces)};
    for (const auto& [byte, piece] : slot.pieces)
      slot.variables[byte] = code_.variable(piece.bank, static_cast<int>(piece.bytes));
    stack_.push_back(std::move(slot));
  }
  if (procedure_.length) placement_.bind(procedure_.length, code_.parameter(2));
  emit(procedure_.body);
  imports = std::move(imports_);
  return std::move(code_).finish();
}

Register Selector::value(Expr expr, int lanes) {
  if (expr.is(Kind::Const)) return constant(expr, lanes);
  if (expr->lanes == 1 && lanes > 1) expr = permute(expr, expr, std::vector<int64_t>(lanes, 0));
  return placement_.once({kValueTag, expr->id}, expr, [&] { return compute(expr); });
}

Registers Selector::values(std::span<const Expr> exprs, int lanes) {
  Registers result;
  for (Expr expr : exprs) result.push_back(value(expr, lanes));
  return result;
}

Register Selector::constant(Expr node, int lanes) {
  const int size = bytes_of(node->type);
  if (size * lanes > kVectorBytes) decline("a loop's state that fills more than a register");
  switch (bank_for(node->type, lanes)) {
    case Bank::General: return code_.general_constant(node->imm);
    case Bank::Mask: return code_.mask_constant(-node->imm);
    default: return code_.splat_constant(node->imm, size, width_for(size * lanes));
  }
}

// A node that fits a register, though what it reads does not.
Register Selector::by_halves(Expr node) {
  if (is_wide(node)) decline("a shuffle or a loop's state that fills more than a register");
  const int lanes = node->lanes / 2;
  std::array<Register, 2> parts = {};
  for (int half : {0, 1}) {
    const Expr part = halves_.rebuilt(node, half);
    parts[half] = node->type == Scalar::Index ? index_lanes(part, 4, lanes) : value(part, lanes);
  }
  if (node->type == Scalar::Bool) return code_.add(mask::unpack(lanes), 32, {parts[1], parts[0]});
  return concatenate(code_, parts[0], parts[1], lanes * element_bytes(node));
}

Register Selector::compute(Expr node) {
  if (needs_halving(node)) return by_halves(node);
  if (narrows_by_instruction(target_, node)) return narrow_to_bf16(node);
  if (const Expr expanded = expand_for(target_, node)) return value(expanded, node->lanes);
  switch (node->kind) {
    case Kind::Var:
    case Kind::Placeholder: fail(ErrorKind::Internal, "a variable is not bound where it is used");
    case Kind::Load: return load(node, node->lanes);
    case Kind::Library: return library_call(node);
    case Kind::Fold: return fold(node);
    case Kind::Result: value(node[0]); return folds_[node[0]->id][node->imm];
    case Kind::Shuffle: return shuffle(node);
    case Kind::Cast:
    case Kind::UCast: return cast(node);
    case Kind::Bitcast:
      if (bank_for(node->type, node->lanes) == bank_for(node[0]->type, node->lanes)) return value(node[0]);
      return from_vector(in_vector(node[0]), node->type, 1);
    case Kind::MulPairs:
    case Kind::MulQuads: return dot(node);
    case Kind::SumQuads: return sum_quads(node);
    default: break;
  }
  if (node->type == Scalar::Index || node.is(Kind::InRange) || node.is(Kind::FromIndex))
    return node->lanes > 1 ? vector_index(node) : scalar_index(node);
  const Scalar operands = node->args.back()->type;
  if (operands == Scalar::Bool) return logic(node);
  if (node.is(Kind::Select) && bank_for(operands, node->lanes) == Bank::Vector) return vector_select(node);
  if (is_real(node[0]->type)) return float_arithmetic(node);
  return node->lanes > 1 ? vector_integers(node) : scalar_arithmetic(node);
}

}  // namespace canter::cpu::x86
