// The op table: one row for each op, read by the readers, the printer, the verifier and fusion.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace canter {

// clang-format off
enum class Op : uint8_t {
  // The core, which is all that is left after the passes (see compiler/graph/legalize/pipeline.h).
  Parameter, Constant, Iota,
  Abs, Cbrt, Ceil, Convert, Cosine, CountLeadingZeros, Erf, Exponential, ExponentialMinusOne, Floor, IsFinite, Log,
  LogPlusOne, Logistic, Negate, Not, Popcnt, ReducePrecision, RoundNearestAfz, RoundNearestEven, Rsqrt, Sign, Sine,
  Sqrt, Tan, Tanh, BitcastConvert,
  Add, And, Atan2, Compare, Divide, Maximum, Minimum, Multiply, Or, Power, Remainder, ShiftLeft, ShiftRightArithmetic,
  ShiftRightLogical, Subtract, Xor, Select,
  BroadcastInDim, Reshape, Reverse, Slice, Transpose, Concatenate, Pad, DynamicSlice, Gather,
  DynamicUpdateSlice, Scatter, Reduce, ReduceWindow, SelectAndScatter, DotGeneral, Convolution,
  While, Case, CustomCall,

  // Canter's own.
  Barrier,      // One operand of an optimization_barrier. Its "id" keeps it from being shared with another.
  Materialize,  // Its operand, in memory in row-major order and not fused into its users.
  Undefined,    // An array with any contents.
  Scan,         // Running reduction of n operands from n scalars along "dimension", backwards if "reverse".
  Scores,       // A DotGeneral that is never stored. Elementwise ops and views lead from it to Attentions.
  // Reduces scores along their contracting dimensions, with the dimension numbers of a DotGeneral by the values, if it
  // has those as a second operand. kernel/attention.h defines the maximum (only with "softmax"), the sum and the
  // weighted sum (only with values). Its region makes each element of its results from these.
  Attention,
  Unpack,       // The i4 or u4 tensor that a flat u8 tensor holds two to a byte.

  // Decomposed by the passes.
  AfterAll, BatchNormGrad, BatchNormInference, BatchNormTraining, Call, Cholesky, Clamp, Complex, Composite, Fft,
  GetDimensionSize, GetTupleElement, If, Imag, Infeed, Map, OptimizationBarrier, Outfeed, Real, Recv, Rng,
  RngBitGenerator, Send, Sort, TriangularSolve, Tuple, UniformDequantize, UniformQuantize,
  DynamicBroadcastInDim, DynamicConv, DynamicGather, DynamicIota, DynamicPad, DynamicReshape, RealDynamicSlice,
  SetDimensionSize,
  AllGather, AllReduce, AllToAll, AsyncDone, AsyncStart, CollectiveBroadcast, CollectivePermute, CollectiveReduce,
  PartitionId, ReduceScatter, ReplicaId,
  Broadcast, CreateToken, CrossReplicaSum, Dot, Einsum, TorchIndexSelect, UnaryEinsum,

  // CHLO. Broadcasting stands for every chlo.broadcast_* op; its attribute "op" names the one to apply.
  Acos, Acosh, Asin, Asinh, Atan, Atanh, BesselI1e, Conj, Cosh, Digamma, ErfInv, Erfc, IsInf, IsNegInf, IsPosInf,
  Lgamma, Sinh, Square, Mulhi, NextAfter, Polygamma, Zeta,
  Broadcasting, ChloScan, ConstantLike, RaggedDot, TopK,

  // Shardy, and the cast that joins its types to VHLO's.
  ManualComputation, NamedComputation, PropagationBarrier, Reshard, ShardingConstraint, ShardingGroup, Cast,
};
// clang-format on

enum class OpKind : uint8_t {
  Source,       // No operands.
  Elementwise,  // Result element i depends on element i of each operand.
  View,         // Each result element is an element of operand 0, at a place known at compile time.
  Other,
};

constexpr int kOpCount = static_cast<int>(Op::Cast) + 1;
constexpr int kVariadic = -1;

// Sets of element types, one bit for each DTypeKind.
constexpr unsigned kBools = 1, kSignedIntegers = 2, kIntegers = 6, kFloats = 8, kComplexes = 16, kTokens = 32;
constexpr unsigned kQuantized = 64, kTuples = 128, kBuffers = 256;
constexpr unsigned kTensors = kBools | kIntegers | kFloats | kComplexes | kQuantized;
constexpr unsigned kAnything = kTensors | kTokens | kTuples | kBuffers;

enum class AttributeKind : uint8_t { Flag, Integer, Real, Text, Ints, Literal, Any };

struct AttributeInfo {
  std::string_view name;
  AttributeKind kind;
  bool required = true;
};

struct OpInfo {
  Op op;
  std::string_view name;  // Without the "stablehlo." prefix; other dialects keep theirs.
  OpKind kind;
  int operands = kVariadic;
  unsigned types = kTensors;  // What every operand may be.
  std::vector<AttributeInfo> attributes;
  int results = 1;
  int regions = 0;
};

const OpInfo& info(Op op);
std::optional<Op> find_op(std::string_view name);

// The attribute of this name in the op's row, or null.
const AttributeInfo* find_attribute(Op op, std::string_view name);

// Whether the op only hands on its operand, past which nothing is merged or fused.
inline bool is_fence(Op op) { return op == Op::Barrier || op == Op::Materialize; }

inline bool is_core(Op op) { return op <= Op::Unpack; }

}  // namespace canter
