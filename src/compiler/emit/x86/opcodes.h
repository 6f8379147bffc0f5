// The x86-64 instructions that kernels use, as Intel's manual encodes them. Where one comes in several element sizes, a
// function takes the size in bytes.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

namespace canter::cpu::x86 {

enum class Bank : uint8_t { General, Vector, Mask, None };
enum class Encoding : uint8_t { Legacy, Vex, Evex };
enum class Prefix : uint8_t { None, P66, PF3, PF2 };

// What the passes need to know of an instruction.
enum class Role : uint8_t {
  Other,
  Load,       // From memory, the result's low bytes are those that it reads.
  Broadcast,  // And so are all the rest.
  Store,
  Select,  // Of its last input where its mask holds.
  And,
  Or,
  Xor,
  Jump,  // Its immediate is a block's number.
  // These are no instructions.
  Label,  // The start of the block that its immediate names. Its width is its alignment.
  Copy,   // To or from a variable. It becomes a move, a load or nothing.
  Removed,
};

struct Opcode {
  Encoding encoding = Encoding::Legacy;
  Prefix prefix = Prefix::None;
  uint16_t code = 0;  // The high byte names the map: 0, 0x0F, 0x38 or 0x3A.
  bool w = false;
  // Where the result and then each input is encoded: ModRM.reg, VEX.vvvv, or ModRM.r/m, which may be memory.
  std::string_view fields;
  Bank result = Bank::None;
  Role role = Role::Other;
  uint8_t digit = 0;  // What ModRM.reg holds if no operand does.
  uint8_t immediate_bytes = 0;
  uint8_t fixed_bytes = 0;      // Of memory that it accesses, unless that follows from its width.
  uint8_t width_divisor = 1;    // If it does.
  uint8_t broadcast_bytes = 0;  // Of the element that it can spread from memory.
  uint8_t lane_bytes = 0;       // Of what each bit of a mask guards in its result, if it may take one.
  bool takes_memory = true;
  bool is_tied = false;   // The result overwrites the first input, and they share a field.
  bool commutes = false;  // Its last two inputs may change places.

  constexpr int memory_bytes(int width) const { return fixed_bytes > 0 ? fixed_bytes : width / width_divisor; }

  template <typename Field, typename Value>
  constexpr Opcode with(Field Opcode::* field, Value value) const {
    Opcode changed = *this;
    changed.*field = static_cast<Field>(value);
    return changed;
  }
  constexpr Opcode tied() const { return with(&Opcode::is_tied, true); }
  constexpr Opcode commuting() const { return with(&Opcode::commutes, true); }
  constexpr Opcode registers_only() const { return with(&Opcode::takes_memory, false); }
  constexpr Opcode giving(Bank bank) const { return with(&Opcode::result, bank); }
  constexpr Opcode as(Role kind) const { return with(&Opcode::role, kind); }
  constexpr Opcode storing() const { return as(Role::Store).giving(Bank::None); }
  constexpr Opcode extended_by(int number) const { return with(&Opcode::digit, number); }
  constexpr Opcode with_immediate(int bytes = 1) const { return with(&Opcode::immediate_bytes, bytes); }
  constexpr Opcode broadcasting(int bytes) const { return with(&Opcode::broadcast_bytes, bytes); }
  constexpr Opcode in_lanes_of(int bytes) const { return with(&Opcode::lane_bytes, bytes); }
  constexpr Opcode accessing(int bytes) const { return with(&Opcode::fixed_bytes, bytes).broadcasting(0); }
  constexpr Opcode accessing_part(int divisor) const { return with(&Opcode::width_divisor, divisor).broadcasting(0); }
};

// The low bit turns a condition into its opposite.
enum class Condition : uint8_t {
  Below = 2,
  AboveOrEqual = 3,
  Equal = 4,
  NotEqual = 5,
  BelowOrEqual = 6,
  Less = 12,
  LessOrEqual = 14,
  Greater = 15,
  Always = 16,
};
constexpr Condition operator!(Condition condition) { return static_cast<Condition>(static_cast<int>(condition) ^ 1); }

constexpr Opcode kCopy = {.role = Role::Copy};
constexpr Opcode kLabel = {.role = Role::Label};

// On general registers. The instruction's width, 4 or 8 bytes, is that of its operands.
namespace general {

constexpr Opcode op(int code, std::string_view fields, Prefix prefix = Prefix::None) {
  return {.prefix = prefix, .code = static_cast<uint16_t>(code), .fields = fields, .result = Bank::General};
}

enum class Alu : uint8_t { Add = 0, Or = 1, And = 4, Sub = 5, Xor = 6 };
constexpr Opcode alu(Alu which) {
  return op(8 * static_cast<int>(which) + 3, "rm").tied().with(&Opcode::commutes, which != Alu::Sub);
}
constexpr Opcode alu_immediate(Alu which) {
  return op(0x81, "m").extended_by(static_cast<int>(which)).with_immediate(4).tied().registers_only();
}

enum class Shift : uint8_t { Rotate = 0, Left = 4, Right = 5, Signed = 7 };
constexpr Opcode shift_immediate(Shift which) {
  return op(0xC1, "m").extended_by(static_cast<int>(which)).with_immediate().tied().registers_only();
}
constexpr Opcode shift(Shift which) {  // shlx, shrx, sarx
  const Prefix right = which == Shift::Right ? Prefix::PF2 : Prefix::PF3;
  return op(0x38F7, "rmv", which == Shift::Left ? Prefix::P66 : right).with(&Opcode::encoding, Encoding::Vex);
}

constexpr Opcode kMov = op(0x8B, "rm").as(Role::Load);
constexpr Opcode kMovImmediate = op(0xC7, "m").with_immediate(4);
constexpr Opcode kLea = op(0x8D, "rm");
constexpr Opcode kImul = op(0x0FAF, "rm").tied().commuting();
constexpr Opcode kImulImmediate = op(0x69, "rm").with_immediate(4);
constexpr Opcode kNeg = op(0xF7, "m").extended_by(3).tied().registers_only();
constexpr Opcode kDiv = op(0xF7, "m").extended_by(6);
constexpr Opcode kIdiv = op(0xF7, "m").extended_by(7);
constexpr Opcode kPopcnt = op(0x0FB8, "rm", Prefix::PF3);
constexpr Opcode kLzcnt = op(0x0FBD, "rm", Prefix::PF3);
constexpr Opcode kCmp = op(0x3B, "rm").giving(Bank::None);
constexpr Opcode kCmpImmediate = op(0x81, "m").extended_by(7).with_immediate(4).giving(Bank::None);
constexpr Opcode kBitTest = op(0x0FBA, "m").extended_by(4).with_immediate().giving(Bank::None).registers_only();
constexpr Opcode kPrefetchT1 = op(0x0F18, "m").extended_by(2).giving(Bank::None);
constexpr Opcode kCall = op(0xFF, "m").extended_by(2).giving(Bank::None);
constexpr Opcode kRet = op(0xC3, "").giving(Bank::None);

constexpr Opcode movzx(int from) {
  return from >= 4 ? kMov : op(from == 1 ? 0x0FB6 : 0x0FB7, "rm").accessing(from).as(Role::Load);
}
constexpr Opcode movsx(int from) { return op(from == 4 ? 0x63 : 0x0FBD + from, "rm").accessing(from); }
constexpr Opcode store(int size) {
  return op(size == 1 ? 0x88 : 0x89, "rm", size == 2 ? Prefix::P66 : Prefix::None).storing();
}
constexpr Opcode cmov(Condition condition) { return op(0x0F40 + static_cast<int>(condition), "rm").tied(); }
constexpr Opcode set(Condition condition) { return op(0x0F90 + static_cast<int>(condition), "m"); }
constexpr Opcode jump(Condition condition) {
  return op(condition == Condition::Always ? 0xE9 : 0x0F80 + static_cast<int>(condition), "").as(Role::Jump);
}

}  // namespace general

// On mask registers, all 64 bits of them. Those with two inputs have a width of 32, and the rest of 16.
namespace mask {

constexpr Opcode op(int code, std::string_view fields, Prefix prefix = Prefix::None, bool w = true) {
  return Opcode{Encoding::Vex, prefix, static_cast<uint16_t>(code), w, fields, Bank::Mask}.registers_only();
}

constexpr Opcode kAnd = op(0x0F41, "rvm").as(Role::And);
constexpr Opcode kOr = op(0x0F45, "rvm");
constexpr Opcode kXor = op(0x0F47, "rvm");
constexpr Opcode kNot = op(0x0F44, "rm");
constexpr Opcode kShiftRight = op(0x3A31, "rm", Prefix::P66).with_immediate();
constexpr Opcode kMove = op(0x0F90, "rm").accessing(8);
constexpr Opcode kStore = op(0x0F91, "rm").accessing(8).storing();
constexpr Opcode kFromGeneral = op(0x0F92, "rm", Prefix::PF2);
constexpr Opcode kToGeneral = op(0x0F93, "rm", Prefix::PF2).giving(Bank::General);

// kunpck: the low `bits` of the first input, above those of the second.
constexpr Opcode unpack(int bits) { return op(0x0F4B, "rvm", bits == 8 ? Prefix::P66 : Prefix::None, bits == 32); }
// kortest, on 8, 16, 32 or 64 bits.
constexpr Opcode or_test(int bits) {
  return op(0x0F98, "rm", bits == 8 || bits == 32 ? Prefix::P66 : Prefix::None, bits >= 32).giving(Bank::None);
}

}  // namespace mask

// On vector registers, with a width of 16, 32 or 64 bytes.
namespace vector {

constexpr Opcode op(Prefix prefix, int code, bool w, std::string_view fields) {
  return {Encoding::Evex, prefix, static_cast<uint16_t>(code), w, fields, Bank::Vector};
}

// Most instructions tell bytes from words, and doublewords from quadwords, by W.
using BySize = std::array<uint16_t, 4>;
constexpr Opcode sized(int size, BySize codes, std::string_view fields = "rvm", Prefix prefix = Prefix::P66) {
  const int code = codes[std::countr_zero(static_cast<unsigned>(size))];
  return op(prefix, code, size == 2 || size == 8, fields).broadcasting(size >= 4 ? size : 0).in_lanes_of(size);
}
constexpr Opcode bitwise(int size, uint16_t code) { return sized(size == 8 ? 8 : 4, {0, 0, code, code}).commuting(); }

constexpr Opcode kZeroUpper = {.encoding = Encoding::Vex, .code = 0x0F77};
constexpr Opcode kMove = op(Prefix::None, 0x0F10, false, "rm").as(Role::Load);  // vmovups

// Of 2, 4, 8, 16, 32 or 64 bytes.
constexpr Opcode store(int bytes) {
  if (bytes == 2) return op(Prefix::P66, 0x3A15, false, "rm").accessing(2).with_immediate().storing();  // vpextrw
  const Prefix scalar = bytes == 4 ? Prefix::PF3 : Prefix::PF2;
  return op(bytes >= 16 ? Prefix::None : scalar, 0x0F11, bytes == 8, "rm").accessing(bytes).storing();
}
// vmovss and vmovsd, from memory.
constexpr Opcode load_low(int size) {
  return op(size == 4 ? Prefix::PF3 : Prefix::PF2, 0x0F10, size == 8, "rm").accessing(size).as(Role::Load);
}
// vmovdqu8 to vmovdqu64, for their masks.
constexpr Opcode masked_move(int size) {
  return op(size <= 2 ? Prefix::PF2 : Prefix::PF3, 0x0F6F, size == 2 || size == 8, "rm")
      .in_lanes_of(size)
      .as(Role::Select);
}
constexpr Opcode masked_store(int size) { return masked_move(size).with(&Opcode::code, 0x0F7F).storing(); }
// By doublewords or quadwords. It clears its mask.
constexpr Opcode gather(int size, int index_size) {
  return op(Prefix::P66, index_size == 4 ? 0x3890 : 0x3891, size == 8, "rm").accessing(size).tied();
}

constexpr Opcode from_general(int size) { return op(Prefix::P66, 0x0F6E, size == 8, "rm").accessing(size); }
constexpr Opcode to_general(int size) { return op(Prefix::P66, 0x0F7E, size == 8, "mr").giving(Bank::General); }
constexpr Opcode broadcast(int size) {
  return sized(size, {0x3878, 0x3879, 0x3858, 0x3859}, "rm")
      .with(&Opcode::w, size == 8)
      .accessing(size)
      .as(Role::Broadcast);
}
constexpr Opcode broadcast_general(int size) {
  return sized(size, {0x387A, 0x387B, 0x387C, 0x387C}, "rm").with(&Opcode::w, size == 8).registers_only();
}
constexpr Opcode insert_element(int size) {  // vpinsr
  return sized(size, {0x3A20, 0x0FC4, 0x3A22, 0x3A22})
      .with(&Opcode::w, size == 8)
      .accessing(size)
      .in_lanes_of(0)
      .with_immediate();
}

// Integers. Bytes have no products and no shifts.
constexpr Opcode add(int size) { return sized(size, {0x0FFC, 0x0FFD, 0x0FFE, 0x0FD4}).commuting(); }
constexpr Opcode subtract(int size) { return sized(size, {0x0FF8, 0x0FF9, 0x0FFA, 0x0FFB}); }
constexpr Opcode multiply(int size) { return sized(size, {0, 0x0FD5, 0x3840, 0x3840}).commuting(); }
constexpr Opcode min(int size) { return sized(size, {0x3838, 0x0FEA, 0x3839, 0x3839}).commuting(); }
constexpr Opcode max(int size) { return sized(size, {0x383C, 0x0FEE, 0x383D, 0x383D}).commuting(); }
constexpr Opcode unsigned_min(int size) { return sized(size, {0x0FDA, 0x383A, 0x383B, 0x383B}).commuting(); }
constexpr Opcode unsigned_max(int size) { return sized(size, {0x0FDE, 0x383E, 0x383F, 0x383F}).commuting(); }
constexpr Opcode abs(int size) { return sized(size, {0x381C, 0x381D, 0x381E, 0x381F}, "rm"); }
constexpr Opcode bit_and(int size) { return bitwise(size, 0x0FDB).as(Role::And); }
constexpr Opcode bit_or(int size) { return bitwise(size, 0x0FEB).as(Role::Or); }
constexpr Opcode bit_xor(int size) { return bitwise(size, 0x0FEF).as(Role::Xor); }
constexpr Opcode ternary_logic(int size) { return sized(size, {0, 0, 0x3A25, 0x3A25}).tied().with_immediate(); }
constexpr Opcode kMultiplyLowHalves = sized(8, {0, 0, 0, 0x0FF4}).commuting();  // vpmuludq

using general::Shift;
constexpr Opcode shift(Shift which, int size) {
  if (which == Shift::Left) return sized(size, {0, 0x3812, 0x3847, 0x3847});
  return which == Shift::Right ? sized(size, {0, 0x3810, 0x3845, 0x3845}) : sized(size, {0, 0x3811, 0x3846, 0x3846});
}
constexpr Opcode shift_immediate(Shift which, int size) {
  const bool is_new_for_quadwords = which == Shift::Signed || which == Shift::Rotate;
  const Opcode opcode =
      sized(size, {0, 0x0F71, 0x0F72, is_new_for_quadwords ? uint16_t{0x0F72} : uint16_t{0x0F73}}, "vm");
  if (is_new_for_quadwords) return opcode.extended_by(which == Shift::Signed ? 4 : 1).with_immediate();
  return opcode.extended_by(which == Shift::Left ? 6 : 2).with_immediate();
}

// The immediate of a comparison, of integers or floats.
enum Predicate : uint8_t { kEqual = 0, kLess = 1, kLessOrEqual = 2, kUnordered = 3, kNotEqual = 4 };
constexpr Opcode compare(int size, bool is_signed) {
  const BySize codes = is_signed ? BySize{0x3A3F, 0x3A3F, 0x3A1F, 0x3A1F} : BySize{0x3A3E, 0x3A3E, 0x3A1E, 0x3A1E};
  return sized(size, codes).with_immediate().giving(Bank::Mask);
}
// The second input where the mask holds, and the first elsewhere.
constexpr Opcode blend(int size) { return sized(size, {0x3866, 0x3866, 0x3864, 0x3864}).as(Role::Select); }

// vpmovsx, vpmovzx and vpmov. Their width is that of the wider side.
constexpr int resize_code(int narrow, int wide) {
  return (narrow == 1 ? 0 : (narrow == 2 ? 3 : 5)) + std::countr_zero(static_cast<unsigned>(wide / narrow)) - 1;
}
constexpr Opcode widen(int from, int to, bool is_signed) {
  return op(Prefix::P66, (is_signed ? 0x3820 : 0x3830) + resize_code(from, to), false, "rm").accessing_part(to / from);
}
constexpr Opcode narrow(int from, int to) { return op(Prefix::PF3, 0x3830 + resize_code(to, from), false, "mr"); }

// Sums of products.
constexpr Opcode kMultiplyAddWords = op(Prefix::P66, 0x0FF5, false, "rvm").commuting();  // vpmaddwd
constexpr Opcode kMultiplyAddBytes = op(Prefix::P66, 0x3804, false, "rvm");              // vpmaddubsw
constexpr Opcode kDotBytes = op(Prefix::P66, 0x3850, false, "rvm").tied().broadcasting(4);
constexpr Opcode kDotWords = op(Prefix::P66, 0x3852, false, "rvm").tied().broadcasting(4).commuting();
constexpr Opcode kDotBf16 = op(Prefix::PF3, 0x3852, false, "rvm").tied().broadcasting(4).commuting();

// Floats: all of a vector, or its first element alone.
struct Floats {
  int size;
  bool is_scalar;

  constexpr Opcode add() const { return basic(0x0F58).commuting(); }
  constexpr Opcode subtract() const { return basic(0x0F5C); }
  constexpr Opcode multiply() const { return basic(0x0F59).commuting(); }
  constexpr Opcode divide() const { return basic(0x0F5E); }
  // These two give their second input for a NaN, and for two zeros.
  constexpr Opcode min() const { return basic(0x0F5D); }
  constexpr Opcode max() const { return basic(0x0F5F); }
  constexpr Opcode compare() const { return basic(0x0FC2).with_immediate().giving(Bank::Mask); }
  constexpr Opcode sqrt() const { return basic(0x0F51, is_scalar ? "rvm" : "rm"); }
  constexpr Opcode add_product() const { return paired(0x38B8).tied().commuting(); }  // vfmadd231
  constexpr Opcode multiply_and_add() const { return paired(0x38A8).tied(); }         // vfmadd213
  constexpr Opcode scale() const { return paired(0x382C); }
  constexpr Opcode range() const { return paired(0x3A50).with_immediate(); }
  constexpr Opcode round() const { return sized(size, {0, 0, 0x3A08, 0x3A09}, "rm").with_immediate(); }

  constexpr Opcode shaped(Opcode opcode) const {
    return (is_scalar ? opcode.accessing(size) : opcode.broadcasting(size)).in_lanes_of(size);
  }
  constexpr Opcode paired(int code) const { return shaped(op(Prefix::P66, code + is_scalar, size == 8, "rvm")); }
  constexpr Opcode basic(int code, std::string_view fields = "rvm") const {
    return shaped(op(static_cast<Prefix>(2 * is_scalar + (size == 8)), code, size == 8, fields));
  }
};

// Conversions between elements of 4 and 8 bytes. Their width too is that of the wider side.
constexpr Opcode conversion(Prefix prefix, int code, int from, int to) {
  return op(prefix, code, from == 8, "rm").accessing_part(to > from ? 2 : 1);
}
constexpr Opcode float_to_float(int from, int to) {
  return conversion(from == 8 ? Prefix::P66 : Prefix::None, 0x0F5A, from, to);
}
constexpr Opcode integer_to_float(int from, int to, bool is_signed) {
  if (to == 8) return conversion(Prefix::PF3, is_signed ? 0x0FE6 : 0x0F7A, from, to);
  return is_signed ? conversion(Prefix::None, 0x0F5B, from, to) : conversion(Prefix::PF2, 0x0F7A, from, to);
}
constexpr Opcode float_to_integer(int from, int to, bool is_signed) {
  if (to == 8) return conversion(Prefix::P66, is_signed ? 0x0F7A : 0x0F78, from, to);
  if (!is_signed) return conversion(Prefix::None, 0x0F78, from, to);
  return from == 8 ? conversion(Prefix::P66, 0x0FE6, from, to) : conversion(Prefix::PF3, 0x0F5B, from, to);
}
constexpr Opcode kFromF16 = op(Prefix::P66, 0x3813, false, "rm").accessing_part(2);
constexpr Opcode kToF16 = op(Prefix::P66, 0x3A1D, false, "mr").with_immediate();
constexpr Opcode kToBf16 = op(Prefix::PF3, 0x3872, false, "rm");  // It takes subnormals for zero.
constexpr Opcode kClassify = op(Prefix::P66, 0x3A66, false, "rm").with_immediate().giving(Bank::Mask);  // vfpclassps

// Shuffles. A quarter is 16 bytes.
constexpr Opcode permute(int size) { return sized(size, {0x388D, 0x388D, 0x3836, 0x3836}); }  // Indices, then table.
constexpr Opcode permute_two(int size) {  // vpermt2: a table, indices, and the other table.
  return sized(size, {0x387D, 0x387D, 0x387E, 0x387E}).tied();
}
constexpr Opcode interleave_low(int size) { return sized(size, {0x0F60, 0x0F61, 0x0F62, 0x0F6C}); }
constexpr Opcode interleave_high(int size) { return sized(size, {0x0F68, 0x0F69, 0x0F6A, 0x0F6D}); }
constexpr Opcode extract(int bytes) {
  return op(Prefix::P66, bytes == 16 ? 0x3A39 : 0x3A3B, false, "mr").with_immediate();
}
constexpr Opcode insert(int bytes) {
  return op(Prefix::P66, bytes == 16 ? 0x3A38 : 0x3A3A, false, "rvm").accessing(bytes).with_immediate();
}
constexpr Opcode kShuffleBytes = op(Prefix::P66, 0x3800, false, "rvm");                        // vpshufb
constexpr Opcode kShuffleDwords = op(Prefix::P66, 0x0F70, false, "rm").with_immediate();       // vpshufd
constexpr Opcode kShuffleTwoDwords = op(Prefix::None, 0x0FC6, false, "rvm").with_immediate();  // vshufps
constexpr Opcode kShuffleQuarters = op(Prefix::P66, 0x3A43, false, "rvm").with_immediate();    // vshufi32x4
constexpr Opcode kAlignDwords = op(Prefix::P66, 0x3A03, false, "rvm").with_immediate();        // valignd

}  // namespace vector

}  // namespace canter::cpu::x86
