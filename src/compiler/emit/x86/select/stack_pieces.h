// Which parts of a procedure's stack slots can live in registers: all of a slot's accesses must be at constant places,
// and any two that overlap must be alike.
#pragma once

#include <map>

#include "compiler/emit/x86/opcodes.h"
#include "compiler/loops/procedure.h"

namespace canter::cpu::x86 {

struct Piece {
  int64_t bytes;
  Bank bank;

  bool operator==(const Piece&) const = default;
};

// By their first bytes.
using Pieces = std::map<int64_t, Piece>;

// Those of each slot. One that stays in memory has none. What a Copy moves is cut alike in its two slots.
std::vector<Pieces> find_stack_pieces(const Procedure& procedure);

// Where a value is held.
Bank bank_for(Scalar type, int lanes);

}  // namespace canter::cpu::x86
