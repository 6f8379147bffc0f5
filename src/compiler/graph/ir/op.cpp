#include "compiler/graph/ir/op.h"

#include <unordered_map>

#include "support/error.h"

namespace canter {
namespace {

using enum OpKind;
using AttributeList = std::vector<AttributeInfo>;

constexpr unsigned kBits = kBools | kIntegers;
constexpr unsigned kReals = kFloats | kQuantized;
constexpr unsigned kInexact = kReals | kComplexes;
constexpr unsigned kNumbers = kIntegers | kInexact;
constexpr unsigned kSignedNumbers = kSignedIntegers | kInexact;
constexpr unsigned kFloatOrComplex = kFloats | kComplexes;
constexpr int kAny = kVariadic;

constexpr AttributeInfo flag(std::string_view name) { return {name, AttributeKind::Flag, false}; }
constexpr AttributeInfo integer(std::string_view name) { return {name, AttributeKind::Integer}; }
constexpr AttributeInfo real(std::string_view name) { return {name, AttributeKind::Real}; }
constexpr AttributeInfo text(std::string_view name) { return {name, AttributeKind::Text}; }
constexpr AttributeInfo ints(std::string_view name) { return {name, AttributeKind::Ints}; }
constexpr AttributeInfo any(std::string_view name) { return {name, AttributeKind::Any, false}; }
constexpr AttributeInfo optional(AttributeInfo attribute) { return {attribute.name, attribute.kind, false}; }
constexpr AttributeInfo optional_ints(std::string_view name) { return optional(ints(name)); }

AttributeList operator+(AttributeList list, const AttributeList& more) {
  list.insert(list.end(), more.begin(), more.end());
  return list;
}

// clang-format off
std::vector<OpInfo> make_table() {
  const AttributeList gather = {
      optional_ints("offset_dims"), optional_ints("collapsed_slice_dims"), optional_ints("operand_batching_dims"),
      optional_ints("start_indices_batching_dims"), optional_ints("start_index_map"),
      optional(integer("index_vector_dim")), flag("indices_are_sorted")};
  const AttributeList scatter = {
      optional_ints("update_window_dims"), optional_ints("inserted_window_dims"), optional_ints("input_batching_dims"),
      optional_ints("scatter_indices_batching_dims"), optional_ints("scatter_dims_to_operand_dims"),
      optional(integer("index_vector_dim")), flag("indices_are_sorted"), flag("unique_indices")};
  const AttributeList dot = {
      optional_ints("lhs_batching_dimensions"), optional_ints("rhs_batching_dimensions"),
      optional_ints("lhs_contracting_dimensions"), optional_ints("rhs_contracting_dimensions"), any("precision_config")};
  const AttributeList convolution = {
      optional_ints("window_strides"), optional_ints("lhs_dilation"), optional_ints("rhs_dilation"),
      optional_ints("window_reversal"), integer("input_batch_dimension"), integer("input_feature_dimension"),
      optional_ints("input_spatial_dimensions"), integer("kernel_input_feature_dimension"),
      integer("kernel_output_feature_dimension"), optional_ints("kernel_spatial_dimensions"),
      integer("output_batch_dimension"), integer("output_feature_dimension"),
      optional_ints("output_spatial_dimensions"), integer("feature_group_count"), integer("batch_group_count"),
      any("precision_config")};
  const AttributeList custom_call = {
      text("call_target_name"), flag("has_side_effect"), any("backend_config"), optional(integer("api_version")),
      any("called_computations"), any("operand_layouts"), any("result_layouts"), any("output_operand_aliases")};
  const AttributeList padding = {optional_ints("padding")};
  const AttributeList batch_norm = {real("epsilon"), integer("feature_index")};
  const AttributeList channel = {optional(integer("channel_id"))};
  const AttributeList groups = channel + AttributeList{any("replica_groups")};
  const AttributeList global_groups = groups + AttributeList{flag("use_global_device_ids")};
  const AttributeList transfer = channel + AttributeList{
      optional(integer("channel_type")), flag("is_host_transfer"), any("source_target_pairs")};
  const AttributeList value = {{"value", AttributeKind::Literal}};

  return {
    {Op::Parameter, "canter.parameter", Source, 0},
    {Op::Constant, "constant", Source, 0, kTensors, value},
    {Op::Iota, "iota", Source, 0, kTensors, {integer("iota_dimension")}},
    {Op::Abs, "abs", Elementwise, 1, kSignedNumbers},
    {Op::Cbrt, "cbrt", Elementwise, 1, kInexact},
    {Op::Ceil, "ceil", Elementwise, 1, kReals},
    {Op::Convert, "convert", Elementwise, 1},
    {Op::Cosine, "cosine", Elementwise, 1, kInexact},
    {Op::CountLeadingZeros, "count_leading_zeros", Elementwise, 1, kIntegers},
    {Op::Erf, "chlo.erf", Elementwise, 1, kFloats},
    {Op::Exponential, "exponential", Elementwise, 1, kInexact},
    {Op::ExponentialMinusOne, "exponential_minus_one", Elementwise, 1, kInexact},
    {Op::Floor, "floor", Elementwise, 1, kReals},
    {Op::IsFinite, "is_finite", Elementwise, 1, kReals},
    {Op::Log, "log", Elementwise, 1, kInexact},
    {Op::LogPlusOne, "log_plus_one", Elementwise, 1, kInexact},
    {Op::Logistic, "logistic", Elementwise, 1, kInexact},
    {Op::Negate, "negate", Elementwise, 1, kNumbers},
    {Op::Not, "not", Elementwise, 1, kBits},
    {Op::Popcnt, "popcnt", Elementwise, 1, kIntegers},
    {Op::ReducePrecision, "reduce_precision", Elementwise, 1, kReals, {integer("exponent_bits"), integer("mantissa_bits")}},
    {Op::RoundNearestAfz, "round_nearest_afz", Elementwise, 1, kReals},
    {Op::RoundNearestEven, "round_nearest_even", Elementwise, 1, kReals},
    {Op::Rsqrt, "rsqrt", Elementwise, 1, kInexact},
    {Op::Sign, "sign", Elementwise, 1, kSignedNumbers},
    {Op::Sine, "sine", Elementwise, 1, kInexact},
    {Op::Sqrt, "sqrt", Elementwise, 1, kInexact},
    {Op::Tan, "tan", Elementwise, 1, kInexact},
    {Op::Tanh, "tanh", Elementwise, 1, kInexact},
    {Op::BitcastConvert, "bitcast_convert", Elementwise, 1},
    {Op::Add, "add", Elementwise, 2},
    {Op::And, "and", Elementwise, 2, kBits},
    {Op::Atan2, "atan2", Elementwise, 2, kInexact},
    {Op::Compare, "compare", Elementwise, 2, kTensors, {text("comparison_direction"), optional(text("compare_type"))}},
    {Op::Divide, "divide", Elementwise, 2, kNumbers},
    {Op::Maximum, "maximum", Elementwise, 2},
    {Op::Minimum, "minimum", Elementwise, 2},
    {Op::Multiply, "multiply", Elementwise, 2},
    {Op::Or, "or", Elementwise, 2, kBits},
    {Op::Power, "power", Elementwise, 2, kNumbers},
    {Op::Remainder, "remainder", Elementwise, 2, kNumbers},
    {Op::ShiftLeft, "shift_left", Elementwise, 2, kIntegers},
    {Op::ShiftRightArithmetic, "shift_right_arithmetic", Elementwise, 2, kIntegers},
    {Op::ShiftRightLogical, "shift_right_logical", Elementwise, 2, kIntegers},
    {Op::Subtract, "subtract", Elementwise, 2, kNumbers},
    {Op::Xor, "xor", Elementwise, 2, kBits},
    {Op::Select, "select", Elementwise, 3},
    {Op::BroadcastInDim, "broadcast_in_dim", View, 1, kTensors, {ints("broadcast_dimensions")}},
    {Op::Reshape, "reshape", View, 1},
    {Op::Reverse, "reverse", View, 1, kTensors, {ints("dimensions")}},
    {Op::Slice, "slice", View, 1, kTensors, {ints("start_indices"), ints("limit_indices"), ints("strides")}},
    {Op::Transpose, "transpose", View, 1, kTensors, {ints("permutation")}},
    {Op::Concatenate, "concatenate", Other, kAny, kTensors, {integer("dimension")}},
    {Op::Pad, "pad", Other, 2, kTensors, {ints("edge_padding_low"), ints("edge_padding_high"), ints("interior_padding")}},
    {Op::DynamicSlice, "dynamic_slice", Other, kAny, kTensors, {ints("slice_sizes")}},
    {Op::Gather, "gather", Other, 2, kTensors, gather + AttributeList{ints("slice_sizes")}},
    {Op::DynamicUpdateSlice, "dynamic_update_slice", Other, kAny},
    {Op::Scatter, "scatter", Other, kAny, kTensors, scatter, kAny, 1},
    {Op::Reduce, "reduce", Other, kAny, kTensors, {ints("dimensions")}, kAny, 1},
    {Op::ReduceWindow, "reduce_window", Other, kAny, kTensors,
     padding + AttributeList{ints("window_dimensions"), optional_ints("window_strides"),
                             optional_ints("base_dilations"), optional_ints("window_dilations")}, kAny, 1},
    {Op::SelectAndScatter, "select_and_scatter", Other, 3, kTensors,
     padding + AttributeList{optional_ints("window_dimensions"), optional_ints("window_strides")}, 1, 2},
    {Op::DotGeneral, "dot_general", Other, 2, kTensors, dot},
    {Op::Convolution, "convolution", Other, 2, kTensors, convolution + padding},
    {Op::While, "while", Other, kAny, kAnything, {}, kAny, 2},
    {Op::Case, "case", Other, 1, kIntegers, {}, kAny, kAny},
    {Op::CustomCall, "custom_call", Other, kAny, kAnything, custom_call, kAny},

    {Op::Barrier, "canter.barrier", View, 1, kTensors, {integer("id")}},
    {Op::Materialize, "canter.materialize", View, 1},
    {Op::Undefined, "canter.undefined", Source, 0},
    {Op::Scan, "canter.scan", Other, kAny, kTensors, {integer("dimension"), flag("reverse")}, kAny, 1},
    {Op::Scores, "canter.scores", Other, 2, kFloats, dot},
    {Op::Attention, "canter.attention", Other, kAny, kFloats,
     dot + AttributeList{flag("softmax"), integer("weight_type")}, kAny, 1},
    {Op::Unpack, "canter.unpack", Other, 1, kIntegers},

    {Op::AfterAll, "after_all", Other, kAny, kTokens},
    {Op::BatchNormGrad, "batch_norm_grad", Other, 5, kReals, batch_norm, 3},
    {Op::BatchNormInference, "batch_norm_inference", Other, 5, kReals, batch_norm},
    {Op::BatchNormTraining, "batch_norm_training", Other, 3, kReals, batch_norm, 3},
    {Op::Call, "func.call", Other, kAny, kAnything, {text("callee")}, kAny},
    {Op::Cholesky, "cholesky", Other, 1, kInexact, {flag("lower")}},
    {Op::Clamp, "clamp", Other, 3},
    {Op::Complex, "complex", Elementwise, 2, kFloats},
    {Op::Composite, "composite", Other, kAny, kAnything,
     {text("name"), any("composite_attributes"), text("decomposition"), optional(integer("version"))}, kAny, kAny},
    {Op::Fft, "fft", Other, 1, kFloatOrComplex, {text("fft_type"), ints("fft_length")}},
    {Op::GetDimensionSize, "get_dimension_size", Other, 1, kTensors, {integer("dimension")}},
    {Op::GetTupleElement, "get_tuple_element", Other, 1, kTuples, {integer("index")}},
    {Op::If, "if", Other, 1, kBools, {}, kAny, 2},
    {Op::Imag, "imag", Elementwise, 1, kFloatOrComplex},
    {Op::Infeed, "infeed", Other, 1, kTokens, {optional(text("infeed_config")), any("layout")}, kAny},
    {Op::Map, "map", Other, kAny, kTensors, {ints("dimensions")}, 1, 1},
    {Op::OptimizationBarrier, "optimization_barrier", Other, kAny, kAnything, {}, kAny},
    {Op::Outfeed, "outfeed", Other, kAny, kTensors | kTokens, {optional(text("outfeed_config"))}},
    {Op::Real, "real", Elementwise, 1, kFloatOrComplex},
    {Op::Recv, "recv", Other, 1, kTokens, transfer, kAny},
    {Op::Rng, "rng", Other, 3, kBits | kFloats, {text("rng_distribution")}},
    {Op::RngBitGenerator, "rng_bit_generator", Other, 1, kIntegers | kFloats, {text("rng_algorithm")}, 2},
    {Op::Send, "send", Other, kAny, kTensors | kTokens, transfer},
    {Op::Sort, "sort", Other, kAny, kTensors, {optional(integer("dimension")), flag("is_stable")}, kAny, 1},
    {Op::TriangularSolve, "triangular_solve", Other, 2, kInexact,
     {flag("left_side"), flag("lower"), flag("unit_diagonal"), text("transpose_a")}},
    {Op::Tuple, "tuple", Other, kAny, kAnything},
    {Op::UniformDequantize, "uniform_dequantize", Elementwise, 1, kQuantized},
    {Op::UniformQuantize, "uniform_quantize", Elementwise, 1, kReals},

    {Op::DynamicBroadcastInDim, "dynamic_broadcast_in_dim", Other, 2, kTensors,
     {ints("broadcast_dimensions"), optional_ints("known_expanding_dimensions"),
      optional_ints("known_nonexpanding_dimensions")}},
    {Op::DynamicConv, "dynamic_conv", Other, 3, kTensors, convolution},
    {Op::DynamicGather, "dynamic_gather", Other, 3, kTensors, gather},
    {Op::DynamicIota, "dynamic_iota", Other, 1, kIntegers, {integer("iota_dimension")}},
    {Op::DynamicPad, "dynamic_pad", Other, 5},
    {Op::DynamicReshape, "dynamic_reshape", Other, 2},
    {Op::RealDynamicSlice, "real_dynamic_slice", Other, 4},
    {Op::SetDimensionSize, "set_dimension_size", Other, 2, kTensors, {integer("dimension")}},

    {Op::AllGather, "all_gather", Other, kAny, kTensors, global_groups + AttributeList{integer("all_gather_dim")}, kAny},
    {Op::AllReduce, "all_reduce", Other, kAny, kTensors, global_groups, kAny, 1},
    {Op::AllToAll, "all_to_all", Other, kAny, kTensors,
     groups + AttributeList{integer("split_dimension"), integer("concat_dimension"), integer("split_count")}, kAny},
    {Op::AsyncDone, "async_done", Other, 1, kAnything, {}, kAny},
    {Op::AsyncStart, "async_start", Other, kAny, kAnything, {}, 1, 1},
    {Op::CollectiveBroadcast, "collective_broadcast", Other, kAny, kTensors,
     groups + AttributeList{flag("has_dynamic_root")}, kAny},
    {Op::CollectivePermute, "collective_permute", Other, 1, kTensors, channel + AttributeList{any("source_target_pairs")}},
    {Op::CollectiveReduce, "collective_reduce", Other, kAny, kTensors,
     global_groups + AttributeList{flag("has_dynamic_root")}, kAny, 1},
    {Op::PartitionId, "partition_id", Source, 0},
    {Op::ReduceScatter, "reduce_scatter", Other, 1, kTensors,
     global_groups + AttributeList{integer("scatter_dimension")}, 1, 1},
    {Op::ReplicaId, "replica_id", Source, 0},

    {Op::Broadcast, "broadcast", Other, 1, kTensors, {ints("broadcast_sizes")}},
    {Op::CreateToken, "create_token", Source, 0},
    {Op::CrossReplicaSum, "cross-replica-sum", Other, 1, kTensors, {any("replica_groups")}},
    {Op::Dot, "dot", Other, 2, kTensors, {any("precision_config")}},
    {Op::Einsum, "einsum", Other, 2, kTensors, {text("einsum_config")}},
    {Op::TorchIndexSelect, "torch_index_select", Other, 2, kTensors, {integer("dim"), integer("batch_dims")}},
    {Op::UnaryEinsum, "unary_einsum", Other, 1, kTensors, {text("einsum_config")}},

    {Op::Acos, "chlo.acos", Elementwise, 1, kFloatOrComplex},
    {Op::Acosh, "chlo.acosh", Elementwise, 1, kFloatOrComplex},
    {Op::Asin, "chlo.asin", Elementwise, 1, kFloatOrComplex},
    {Op::Asinh, "chlo.asinh", Elementwise, 1, kFloatOrComplex},
    {Op::Atan, "chlo.atan", Elementwise, 1, kFloatOrComplex},
    {Op::Atanh, "chlo.atanh", Elementwise, 1, kFloatOrComplex},
    {Op::BesselI1e, "chlo.bessel_i1e", Elementwise, 1, kFloats},
    {Op::Conj, "chlo.conj", Elementwise, 1, kFloatOrComplex},
    {Op::Cosh, "chlo.cosh", Elementwise, 1, kFloatOrComplex},
    {Op::Digamma, "chlo.digamma", Elementwise, 1, kFloats},
    {Op::ErfInv, "chlo.erf_inv", Elementwise, 1, kFloats},
    {Op::Erfc, "chlo.erfc", Elementwise, 1, kFloats},
    {Op::IsInf, "chlo.is_inf", Elementwise, 1, kFloats},
    {Op::IsNegInf, "chlo.is_neg_inf", Elementwise, 1, kFloats},
    {Op::IsPosInf, "chlo.is_pos_inf", Elementwise, 1, kFloats},
    {Op::Lgamma, "chlo.lgamma", Elementwise, 1, kFloats},
    {Op::Sinh, "chlo.sinh", Elementwise, 1, kFloatOrComplex},
    {Op::Square, "chlo.square", Elementwise, 1, kNumbers},
    {Op::Mulhi, "chlo.mulhi", Elementwise, 2, kIntegers},
    {Op::NextAfter, "chlo.next_after", Elementwise, 2, kFloats},
    {Op::Polygamma, "chlo.polygamma", Elementwise, 2, kFloats},
    {Op::Zeta, "chlo.zeta", Elementwise, 2, kFloats},
    {Op::Broadcasting, "chlo.broadcast", Other, kAny, kTensors, {text("op"), optional_ints("broadcast_dimensions"), any("comparison_direction"), any("compare_type")}},
    {Op::ChloScan, "chlo.scan", Other, kAny, kTensors, {integer("dimension"), flag("is_reverse"), integer("carries")}, kAny, 1},
    {Op::ConstantLike, "chlo.constant_like", Other, 1, kTensors, {any("value")}},
    {Op::RaggedDot, "chlo.ragged_dot", Other, 3, kTensors,
     dot + AttributeList{ints("lhs_ragged_dimensions"), optional_ints("rhs_group_dimensions")}},
    {Op::TopK, "chlo.top_k", Other, 1, kTensors, {integer("k")}, 2},

    {Op::ManualComputation, "sdy.manual_computation", Other, kAny, kAnything, {}, kAny, 1},
    {Op::NamedComputation, "sdy.named_computation", Other, kAny, kAnything, {}, kAny, 1},
    {Op::PropagationBarrier, "sdy.propagation_barrier", Other, 1},
    {Op::Reshard, "sdy.reshard", Other, 1, kAnything},
    {Op::ShardingConstraint, "sdy.sharding_constraint", Other, 1, kAnything},
    {Op::ShardingGroup, "sdy.sharding_group", Other, 1, kTensors, {}, 0},
    {Op::Cast, "builtin.unrealized_conversion_cast", Other, 1, kAnything},
  };
}
// clang-format on

// Never destroyed, so that a thread may still be compiling while the process exits.
const std::vector<OpInfo>& table() {
  static const auto* const rows = new std::vector<OpInfo>(make_table());
  return *rows;
}

}  // namespace

const OpInfo& info(Op op) { return table()[static_cast<size_t>(op)]; }

const AttributeInfo* find_attribute(Op op, std::string_view name) {
  for (const AttributeInfo& attribute : info(op).attributes) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

std::optional<Op> find_op(std::string_view name) {
  static const auto* const by_name = [] {
    auto* map = new std::unordered_map<std::string_view, Op>;
    for (const OpInfo& row : table()) {
      expect(static_cast<size_t>(row.op) == map->size(), "the op table is in the order of the enum");
      map->emplace(row.name, row.op);
    }
    return map;
  }();
  const auto found = by_name->find(name);
  if (found == by_name->end()) return std::nullopt;
  return found->second;
}

}  // namespace canter
