// Index arithmetic and loads, as both writers of a CPU's machine code lower them.
#pragma once

#include "compiler/kernel/index.h"
#include "compiler/loops/procedure.h"

namespace canter::cpu {

// A scalar index is 64 bits wide, and a vector one 32 where this holds.
inline bool fits_32_bits(Expr index) { return index->lo > INT32_MIN / 2 && index->hi < INT32_MAX / 2; }

// x / divisor is x * factor >> shift, for x from 0 to `most`. Both have at most 31 bits, and the factor then has 32.
struct Reciprocal {
  Reciprocal(int64_t divisor, int64_t most);

  int shift;
  int64_t factor;
};

// How many times a FloorDiv or a FloorMod must add its divisor to make the dividend positive.
inline int64_t multiples_to_add(Expr division) {
  return std::max<int64_t>(-kernel::floor_div(division[0]->lo, division->imm), 0);
}

// Takes the terms that differ from lane to lane out of `sum`.
inline kernel::Linear take_vectors(kernel::Linear& sum) {
  return sum.extract([](const kernel::Linear::Term& term) { return term.atom->lanes > 1; });
}

// Takes the terms that belong in the same frame as the whole out of `sum`.
kernel::Linear take_innermost(const auto& placement, kernel::Linear& sum, Expr whole) {
  const auto& home = placement.home_of(whole);
  return sum.extract([&](const kernel::Linear::Term& term) { return &placement.home_of(term.atom) == &home; });
}

// The Sum of `inner`'s terms and, as one term, `outer`'s, with `outer`'s constant.
Expr nested_sum(kernel::Linear outer, kernel::Linear inner);

// The Sum, with the part that changes least as a sum of its own, which stays outside the loops that do not change it.
Expr regrouped(const auto& placement, Expr sum) {
  kernel::Linear outer(sum);
  const kernel::Linear inner = sum->lanes > 1 ? take_vectors(outer) : take_innermost(placement, outer, sum);
  const bool has_work = outer.terms.size() > 1 || (outer.terms.size() == 1 && outer.terms[0].factor != 1);
  return has_work ? nested_sum(outer, inner) : sum;
}

// How a Load reads memory without leaving its buffer.
struct Access {
  enum class Form : uint8_t {
    Gather,   // `index` has each lane's element.
    Element,  // All lanes are the one at `index`.
    Whole,    // They start at `index`.
    Masked,   // They do, but only those that are `inside` may be read.
  };

  explicit Access(Expr load);

  Form form = Form::Whole;
  Expr index;
  Expr inside;
  // If it is not null and does not hold, the buffer's start stands in for `index`. Even with every lane masked off, a
  // load from a page that is not mapped takes hundreds of cycles.
  Expr is_near;
};

}  // namespace canter::cpu
