#include "compiler/emit/x86/select/halves.h"

#include <algorithm>
#include <numeric>

#include "compiler/emit/machine/addressing.h"
#include "compiler/emit/x86/code.h"
#include "compiler/emit/x86/select/declined.h"

namespace canter::cpu::x86 {

int element_bytes(Expr expr) { return expr->type == Scalar::Index && fits_32_bits(expr) ? 4 : bytes_of(expr->type); }

int working_bytes(Expr node) {
  int bytes = element_bytes(node);
  // These read their arguments in ways of their own.
  if (is_load(node) || node.is(Kind::Shuffle) || node.is(Kind::Fold) || node.is(Kind::Result)) return bytes;
  const bool divides = node.is(Kind::FloorDiv) || node.is(Kind::FloorMod);
  if (divides && node->imm >= INT32_MAX / 4) return 8;
  for (Expr arg : node->args) {
    if (arg->lanes > 1 || !node.is(Kind::Sum)) bytes = std::max(bytes, element_bytes(arg));
  }
  return bytes;
}

bool is_wide(Expr expr) { return expr->lanes * element_bytes(expr) > kVectorBytes; }

bool needs_halving(Expr node) {
  return node->lanes > kVectorBytes / 8 && !node.is(Kind::Fold) && node->lanes * working_bytes(node) > kVectorBytes;
}

Expr Halves::of(Expr expr, int half) {
  if (expr->lanes == 1) return expr;
  const bool is_splat = expr.is(Kind::Shuffle) && expr[0] == expr[1] && expr[0]->lanes == 1;
  if (is_splat) return expr[0];
  if (expr->type == Scalar::Index || needs_halving(expr)) return rebuilt(expr, half);
  std::vector<int64_t> lanes(expr->lanes / 2);
  std::iota(lanes.begin(), lanes.end(), half * std::ssize(lanes));
  return permute(expr, expr, lanes);
}

Expr Halves::rebuilt(Expr node, int half) {
  const int lanes = node->lanes / 2;
  if (!std::has_single_bit(node->lanes)) decline("an odd number of lanes that fill more than a register");
  if (node.is(Kind::Lane)) return node.pool().lane(lanes) + int64_t{half} * lanes;
  if (node.is(Kind::Result) || node.is(Kind::Placeholder) || node.is(Kind::Lookup))
    decline("a loop's state or a table that fills more than a register");
  if (node.is(Kind::Shuffle)) {
    const auto picks = node->ints.subspan(static_cast<size_t>(half) * lanes, lanes);
    return permute(node[0], node[1], {picks.begin(), picks.end()});
  }
  if (const auto found = known_[half].find(node); found != known_[half].end()) return found->second;
  Exprs args;
  for (Expr arg : node->args) args.push_back(of(arg, half));
  return known_[half][node] = kernel::with_arguments(node, args);
}

}  // namespace canter::cpu::x86
