// Instruction selection: from a procedure to Code. Expressions go where loops/placement.h puts them.
//
// A scalar integer or half is in a general register, under bits that may be anything, and a Bool there is 0 or 1. A
// scalar float is the first lane of a vector register. Vectors and masks may hold anything past their lanes.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "compiler/emit/x86/builder.h"
#include "compiler/emit/x86/select/declined.h"
#include "compiler/emit/x86/select/halves.h"
#include "compiler/emit/x86/select/stack_pieces.h"
#include "compiler/loops/placement.h"
#include "compiler/target/target.h"

namespace canter::cpu::x86 {

using Registers = std::vector<Register>;

inline bool is_comparison(Expr node) { return node->kind >= Kind::Eq && node->kind <= Kind::ULe; }
inline uint64_t low_bits(int count) { return ~uint64_t{0} >> (64 - count); }
// Of the general instructions for a type.
inline int general_width(Scalar type) { return bytes_of(type) == 8 ? 8 : 4; }

// An Or of two shifts that together turn a word round: by how many bits to the left, or else 0.
int rotation_of(Expr node);
general::Shift shift_for(Kind kind);
int predicate_for(Kind comparison);

class Selector {
 public:
  Selector(const Procedure& procedure, const Target& target);

  // `imports` gets the C functions that the code calls.
  Code run(std::vector<std::string>& imports) &&;

 private:
  using Placement = loops::Placement<Register, int>;  // A frame's code goes on at the end of that block.

  // The tags of what is made once. An address has one for each buffer and element type.
  static constexpr uint32_t kValueTag = 0, kArgumentTag = 1, kMaskTag = 2, kFirstAddressTag = 3;

  // A comparison whose operands are ready. Nothing may come between it and what reads the flags.
  struct Test {
    Instruction comparison;
    Condition holds;
  };

  // selector.cpp
  Register value(Expr expr, int lanes = 1);  // Spread over `lanes` if it is a scalar.
  Registers values(std::span<const Expr> exprs, int lanes);
  Register constant(Expr node, int lanes);
  Register compute(Expr node);
  Register by_halves(Expr node);
  bool is_computed_here(Expr expr) const {
    return !expr.is(Kind::Const) && &placement_.home_of(expr) == &placement_.current();
  }

  // statements.cpp
  struct Range {
    Register first;
    Instruction comparison;  // With the limit. It lacks its first input.
    bool may_be_empty;
  };
  Range range(Expr begin, Expr end);
  int in_frame(Placement::Frame frame, const std::function<void()>& fill);
  Registers loop(Expr var, Range steps, const Registers& inits, const std::function<Registers(const Registers&)>& step);
  void only_if(const Test& test, const std::function<void()>& body, bool is_rare = false);
  Register fold(Expr node);
  Register library_call(Expr node);
  void microkernel_call(const Statement& call);
  void scope(const Block& body);
  void if_then(const Statement& statement);
  void for_loop(const Statement& statement);
  void while_loop(const Statement& statement);
  void cases(const Statement& statement);
  void emit(const Block& block);

  // addresses.cpp
  Address argument(int64_t number) const;
  Register base_of(int buffer);
  Address indexed(int buffer, Scalar type, Expr index);
  Register moved_base(int buffer, Scalar type, Expr index);
  Address address(int buffer, Scalar type, Expr index, bool may_take_index = true);
  Register pointer_to(Address address);
  Register variable_at(int buffer, int64_t byte) const;

  // memory.cpp
  using LaneAddresses = std::function<Address(int lane)>;
  Register load_bytes(Address address, Bank bank, int64_t bytes);
  void store_bytes(Address address, Bank bank, int64_t bytes, Register data);
  Register clean_mask(Register chosen, int lanes, int size);
  Register load(Expr node, int lanes);
  LaneAddresses lane_addresses(int buffer, Scalar type, Expr index);
  Register gather(Expr node, Expr index);
  void split_wide(const kernel::Store& store, kernel::Stores& stores);
  std::function<void()> prepare_scatter(const kernel::Store& store);
  std::function<void()> prepare_store(const kernel::Store& store);
  void write(const kernel::Stores& stores);
  std::optional<std::pair<int64_t, Piece>> next_piece(const Pointer& pointer, int64_t byte) const;
  void copy(const Statement& statement);

  // scalars.cpp
  Test test(Expr condition);
  Instruction comparison_with(Expr right);
  Test compare(Expr left, Expr right, Condition holds);
  Test any_of(Register chosen, int lanes);
  Register truth_of(const Test& test);
  Register choose(const Test& test, int width, Register if_true, Register if_false);
  Register extended(Expr integer, bool is_signed);
  Register alu(general::Alu which, int width, Register left, int64_t right);
  Register divide(int width, Register dividend, Register divisor, bool is_signed, bool gives_remainder);
  Register scalar_division(Expr node);
  Register scalar_shift(Expr node);
  Register scalar_arithmetic(Expr node);

  // indices.cpp
  Register scalar_product(Register x, int64_t factor);
  Register scalar_sum(Expr sum);
  Register scalar_floor_division(Expr node);
  Register scalar_index(Expr node);
  Register index_lanes(Expr index, int size, int lanes);
  Register vector_sum(Expr sum);
  Register vector_quotient(Register x, int64_t divisor, int64_t most, int size, int width);
  Register vector_floor_division(Expr node);
  Register vector_index(Expr node);

  // vectors.cpp
  Register first_lane_mask(Expr condition);
  Register logic(Expr node);
  Register vector_select(Expr node);
  Register vector_product(Register x, int64_t factor, int size, int width);
  Register vector_shift(Expr node);
  Register vector_integers(Expr node);
  Register sum_quads(Expr node);
  Register dot(Expr node);

  // floats.cpp
  Register float_comparison(Expr node);
  Register float_extreme(Expr node);
  Register multiply_add(Expr node);
  Register float_arithmetic(Expr node);

  // casts.cpp
  Register in_vector(Expr expr, int lanes = 1);
  Register from_vector(Register x, Scalar type, int lanes);
  Register resize(Register x, int from, int to, int lanes, bool is_signed);
  Register convert(Expr node);
  Register cast(Expr node);
  Register narrow_to_bf16(Expr node);

  // shuffles.cpp
  Register broadcast(Register scalar, Scalar type, int lanes);
  Register splat(Expr scalar, int lanes);
  Register shuffle_mask(Expr node);
  Register shuffle(Expr node);

  const Procedure& procedure_;
  const Target& target_;
  kernel::Pool& pool_;
  Builder code_;
  Placement placement_;
  Halves halves_;
  struct StackSlot {
    Address memory;
    Pieces pieces;
    std::map<int64_t, Register> variables;  // Of the pieces.
  };
  std::vector<StackSlot> stack_;
  std::unordered_map<uint32_t, Registers> folds_;
  std::vector<std::string> imports_;
};

}  // namespace canter::cpu::x86
