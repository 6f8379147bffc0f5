// The op table: one row for each op, read by the readers, the printer, the verifier and fusion.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace canter {

// clang-format off
enum class Op : uint8_t {
  // The core, which is all that is left after the passes (see passes/pipeline.h).
  Parameter, Constant, Iota,
  Abs, Cbrt, Ceil, Convert, Cosine, CountLeadingZeros, Erf, Exponential, ExponentialMinusOne, Floor, IsFinite, Log,
  LogPlusOne, Logistic, Negate, Not, Popcnt, ReducePrecision, RoundNearestAfz, RoundNearestEven, Rsqrt, Sign, Sine,
  Sqrt, Tan, Tanh, BitcastConvert,
  Add, And, Atan2, Compare, Divide, Maximum, Minimum, Multiply, Or, Power, Remainder, ShiftLeft, ShiftRightArithmetic,
  ShiftRightLogical, Subtract, Xor, Select,
  BroadcastInDim, Reshape, Reverse, Slice, Transpose, Concatenate, Pad, DynamicSlice, Gather,
  DynamicUpdateSlice, Scatter, Reduce, ReduceWindow, SelectAndScatter, DotGeneral, Convolution,
  While, Case, CustomCall,

  // Canter's own, made by the optimiser.
  Scan,    // Running reduction of operand 0 along "dimension", backwards if "reverse", by region 0.
  Unpack,  // The i4 or u4 tensor that a flat u8 tensor holds two to a byte.

  // Decomposed by the passes.
  Call,
};
// clang-format on

enum class OpKind : uint8_t {
  Source,       // No operands.
  Elementwise,  // Result element i depends on element i of each operand.
  View,         // Each result element is an element of operand 0, at a place known at compile time.
  Other,
};

struct OpInfo {
  Op op;
  std::string_view name;  // Without the "stablehlo." prefix.
  OpKind kind;
};

const OpInfo& info(Op op);
std::optional<Op> find_op(std::string_view name);

}  // namespace canter
