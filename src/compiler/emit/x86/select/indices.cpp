// Index arithmetic, with InRange and FromIndex.
#include <numeric>

#include "compiler/emit/machine/addressing.h"
#include "compiler/emit/x86/select/selector.h"

namespace canter::cpu::x86 {
namespace {

using general::Alu;
using general::Shift;

bool is_power_of_two(int64_t value) { return value > 0 && std::has_single_bit(static_cast<uint64_t>(value)); }
int log2_of(int64_t power) { return std::countr_zero(static_cast<uint64_t>(power)); }

}  // namespace

Register Selector::scalar_product(Register x, int64_t factor) {
  if (factor == 1) return x;
  if (fits_immediate(factor)) return code_.add(general::kImulImmediate, 8, {x}, factor);
  return code_.add(general::kImul, 8, {x, code_.general_constant(factor)});
}

// Each lea adds a term, times up to 8, and the last the constant too.
Register Selector::scalar_sum(Expr sum) {
  const Registers terms = values(sum->args, 1);
  Address total;
  for (size_t i = terms.size(); i-- > 0;) {
    const int64_t factor = sum->ints[i];
    if (total.base == kNoRegister) {
      total.base = scalar_product(terms[i], factor);
      continue;
    }
    const bool is_scale = factor > 0 && 8 % factor == 0;
    total = {pointer_to(total), is_scale ? terms[i] : scalar_product(terms[i], factor),
             static_cast<int32_t>(is_scale ? factor : 1)};
  }
  return fits_immediate(sum->imm) ? pointer_to(total + sum->imm) : alu(Alu::Add, 8, pointer_to(total), sum->imm);
}

Register Selector::scalar_floor_division(Expr node) {
  const int64_t divisor = node->imm;
  const bool gives_remainder = node.is(Kind::FloorMod);
  Register x = value(node[0]);
  if (is_power_of_two(divisor)) {
    if (gives_remainder) return alu(Alu::And, 8, x, divisor - 1);
    return code_.add(general::shift_immediate(Shift::Signed), 8, {x}, log2_of(divisor));
  }
  const int64_t multiples = multiples_to_add(node);
  const int64_t most = node[0]->hi + multiples * divisor;
  if (multiples > 0) x = alu(Alu::Add, 8, x, multiples * divisor);
  Register quotient = kNoRegister;
  if (most > INT32_MAX || divisor > INT32_MAX) {
    quotient = divide(8, x, code_.general_constant(divisor), /*is_signed=*/false, /*gives_remainder=*/false);
  } else {
    const Reciprocal reciprocal(divisor, most);
    quotient =
        code_.add(general::shift_immediate(Shift::Right), 8, {scalar_product(x, reciprocal.factor)}, reciprocal.shift);
  }
  if (gives_remainder) return code_.add(general::alu(Alu::Sub), 8, {x, scalar_product(quotient, divisor)});
  return multiples > 0 ? alu(Alu::Sub, 8, quotient, multiples) : quotient;
}

Register Selector::scalar_index(Expr node) {
  switch (node->kind) {
    case Kind::Sum: return scalar_sum(regrouped(placement_, node));
    case Kind::FloorDiv:
    case Kind::FloorMod: return scalar_floor_division(node);
    case Kind::FromIndex: return node->type == Scalar::Bool ? alu(Alu::And, 4, value(node[0]), 1) : value(node[0]);
    case Kind::ToIndex: {
      const int size = bytes_of(node[0]->type);
      return size == 8 ? value(node[0]) : code_.add(general::movsx(size), 8, {value(node[0])});
    }
    default: return scalar_arithmetic(node);
  }
}

// Any index, as `lanes` integers of `size` bytes.
Register Selector::index_lanes(Expr index, int size, int lanes) {
  return value(kernel::from_index(index, kernel::integer_of(8 * size)), lanes);
}

Register Selector::vector_sum(Expr sum) {
  const int size = element_bytes(sum);
  const int width = width_for(size * sum->lanes);
  // What is the same in every step of the loop is summed before it.
  kernel::Linear fixed(sum);
  const kernel::Linear moving = take_innermost(placement_, fixed, sum);
  const bool has_fixed_lanes = !fixed.terms.empty() && fixed.build()->lanes > 1 && element_bytes(fixed.build()) <= size;
  if (has_fixed_lanes && element_bytes(moving.build()) <= size) {
    return code_.add(vector::add(size), width,
                     {index_lanes(moving.build(), size, sum->lanes), index_lanes(fixed.build(), size, sum->lanes)});
  }
  sum = regrouped(placement_, sum);
  Register total = sum->imm == 0 ? kNoRegister : code_.splat_constant(sum->imm, size, width);
  for (size_t i = sum->args.size(); i-- > 0;) {
    const Register term = vector_product(index_lanes(sum[i], size, sum->lanes), sum->ints[i], size, width);
    total = total == kNoRegister ? term : code_.add(vector::add(size), width, {term, total});
  }
  return total;
}

// For lanes from 0 to `most`.
Register Selector::vector_quotient(Register x, int64_t divisor, int64_t most, int size, int width) {
  if (most > INT32_MAX || divisor > INT32_MAX) decline("the division of a vector of large indices");
  const auto shifted = [&](Register product, int element, int bits) {
    return code_.add(vector::shift_immediate(Shift::Right, element), width, {product}, bits);
  };
  if (const Reciprocal small(divisor, most); size == 4 && most * small.factor <= UINT32_MAX)
    return shifted(vector_product(x, small.factor, 4, width), 4, small.shift);

  const Reciprocal reciprocal(divisor, INT32_MAX);
  const auto of_even_lanes = [&](Register lanes) {
    const Register factor = code_.splat_constant(reciprocal.factor, 8, width);
    return shifted(code_.add(vector::kMultiplyLowHalves, width, {lanes, factor}), 8, reciprocal.shift);
  };
  if (size == 8) return of_even_lanes(x);
  const Register odd =
      code_.add(vector::shift_immediate(Shift::Left, 8), width, {of_even_lanes(shifted(x, 8, 32))}, 32);
  return code_.add(vector::bit_or(8), width, {of_even_lanes(x), odd});
}

Register Selector::vector_floor_division(Expr node) {
  const int size = working_bytes(node);
  const int width = width_for(size * node->lanes);
  const int64_t divisor = node->imm;
  const bool gives_remainder = node.is(Kind::FloorMod);
  const auto with_constant = [&](Opcode opcode, Register left, int64_t right) {
    return code_.add(opcode, width, {left, code_.splat_constant(right, size, width)});
  };
  Register x = index_lanes(node[0], size, node->lanes);
  if (is_power_of_two(divisor)) {
    if (gives_remainder) return with_constant(vector::bit_and(size), x, divisor - 1);
    return code_.add(vector::shift_immediate(Shift::Signed, size), width, {x}, log2_of(divisor));
  }
  const int64_t multiples = multiples_to_add(node);
  if (multiples > 0) x = with_constant(vector::add(size), x, multiples * divisor);
  const Register quotient = vector_quotient(x, divisor, node[0]->hi + multiples * divisor, size, width);
  if (gives_remainder)
    return code_.add(vector::subtract(size), width, {x, vector_product(quotient, divisor, size, width)});
  return multiples > 0 ? with_constant(vector::subtract(size), quotient, multiples) : quotient;
}

Register Selector::vector_index(Expr node) {
  const int lanes = node->lanes;
  const int size = working_bytes(node);
  const int width = width_for(size * lanes);
  const auto to_own_size = [&](Register x, int from) {
    return resize(x, from, element_bytes(node), lanes, /*is_signed=*/true);
  };
  switch (node->kind) {
    case Kind::Lane: {
      std::vector<int> numbers(lanes);
      std::iota(numbers.begin(), numbers.end(), 0);
      return code_.vector_constant(numbers, size, width);
    }
    case Kind::Sum: return vector_sum(node);
    case Kind::FloorDiv:
    case Kind::FloorMod: return to_own_size(vector_floor_division(node), size);
    case Kind::FromIndex:
      if (node->type == Scalar::Bool) return value(in_range(floor_mod(node[0] + 1, 2), 1), lanes);
      [[fallthrough]];
    case Kind::ToIndex: return to_own_size(value(node[0]), element_bytes(node[0]));
    case Kind::InRange: {
      const int64_t limit = size == 4 ? std::min<int64_t>(node->imm, INT32_MAX) : node->imm;
      return code_.add(vector::compare(size, /*is_signed=*/false), width,
                       {value(node[0]), code_.splat_constant(limit, size, width)}, vector::kLess);
    }
    default: {
      const Opcode extreme = node.is(Kind::Min) ? vector::min(size) : vector::max(size);
      return to_own_size(
          code_.add(extreme, width, {index_lanes(node[0], size, lanes), index_lanes(node[1], size, lanes)}), size);
    }
  }
}

}  // namespace canter::cpu::x86
