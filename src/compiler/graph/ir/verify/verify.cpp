#include "compiler/graph/ir/verify/verify.h"

#include <cctype>
#include <unordered_map>
#include <unordered_set>

#include "compiler/graph/ir/dynamic_ops.h"
#include "compiler/graph/ir/verify/rules.h"

namespace canter {
namespace {

using rules::compatible;
using rules::require;
using rules::Types;

unsigned type_bit(const Type& type) {
  if (type.tuple) return kTuples;
  if (type.is_buffer) return kBuffers;
  return type.quantization ? kQuantized : 1U << static_cast<int>(info(type.dtype).kind);
}

void check_counts(const Node& node) {
  const OpInfo& row = info(node.op);
  const auto check = [&](int wanted, size_t found, const char* what) {
    require(node, wanted == kVariadic || wanted == static_cast<int64_t>(found), "it must have {} {}, found {}", wanted,
            what, found);
  };
  check(row.operands, node.operands.size(), "operands");
  check(row.results, node.types.size(), "results");
  check(row.regions, node.regions.size(), "regions");
  for (Value operand : node.operands) {
    require(node, (type_bit(operand.type()) & row.types) != 0, "it is not defined for {}", operand);
  }
  if ((row.types & kTokens) != 0 || row.types == kTuples || node.op == Op::CreateToken || node.op == Op::If ||
      node.op == Op::Case)
    return;
  for (const Type& type : node.types)
    require(node, (type_bit(type) & kTensors) != 0, "a result must be a tensor, found {}", type);
}

// Only some ops say what happens to the axis of a tensor with a scale for each slice.
void check_quantized_axes(const Node& node) {
  constexpr Op kAllowed[] = {Op::Add,
                             Op::BitcastConvert,
                             Op::BroadcastInDim,
                             Op::Constant,
                             Op::Convolution,
                             Op::Dot,
                             Op::DotGeneral,
                             Op::DynamicBroadcastInDim,
                             Op::DynamicConv,
                             Op::DynamicReshape,
                             Op::GetDimensionSize,
                             Op::Reshape,
                             Op::Transpose,
                             Op::UniformDequantize,
                             Op::UniformQuantize,
                             Op::If,
                             Op::Case,
                             Op::GetTupleElement};
  const auto check = [&](const Type& type) {
    if (!type.quantization || type.quantization->axis < 0 || (info(node.op).types & kTokens) != 0) return;
    require(node, std::ranges::find(kAllowed, node.op) != std::end(kAllowed),
            "it needs one scale for the whole tensor, found {}", type);
  };
  for (Value operand : node.operands) check(operand.type());
  for (const Type& type : node.types) check(type);
}

Types apply_rules(const Node& node) {
  using enum Op;
  // clang-format off
  switch (node.op) {
    case Broadcasting: return rules::broadcasting(node);
    case Constant: case Iota: case BroadcastInDim: case Reshape: case Reverse: case Slice: case Transpose:
    case Concatenate: case Pad: case DynamicSlice: case DynamicUpdateSlice: case Broadcast: case ConstantLike:
    case TorchIndexSelect:
      return rules::movement(node);
    case DynamicBroadcastInDim: case DynamicIota: case DynamicPad: case DynamicReshape: case RealDynamicSlice:
    case GetDimensionSize: case SetDimensionSize:
      return rules::dynamic_movement(node);
    case Gather: case DynamicGather: return rules::gather(node);
    case Scatter: return rules::scatter(node);
    case Reduce: case ReduceWindow: case SelectAndScatter: case Map: case Sort: case TopK: case ChloScan:
      return rules::reduction(node);
    case DotGeneral: case Dot: case Einsum: case UnaryEinsum: case RaggedDot: return rules::contraction(node);
    case Convolution: case DynamicConv: return rules::convolution(node);
    case While: case Case: case If: case Tuple: case GetTupleElement: case OptimizationBarrier: case AsyncStart:
    case AsyncDone: case ManualComputation: case NamedComputation: case PropagationBarrier: case Reshard:
    case ShardingConstraint: case Cast:
      return rules::control_flow(node);
    case AfterAll: case CreateToken: case Infeed: case Outfeed: case Recv: case Send: case AllGather: case AllReduce:
    case AllToAll: case CollectiveBroadcast: case CollectivePermute: case CollectiveReduce: case PartitionId:
    case ReduceScatter: case ReplicaId: case CrossReplicaSum:
      return rules::communication(node);
    case BatchNormGrad: case BatchNormInference: case BatchNormTraining: case Cholesky: case Fft: case Rng:
    case RngBitGenerator: case TriangularSolve:
      return rules::numerical(node);
    case CustomCall: return rules::custom_call(node);
    case Barrier: case Materialize: return types_of(node.operands);
    case Call: case Composite: case ShardingGroup: case Parameter: case Undefined: case Scan: case Unpack:
    case Scores: case Attention:
      return node.types;
    default: return rules::elementwise(node);
  }
  // clang-format on
}

// The declared type, with the sizes that only the inferred one knows.
Type refined(Type declared, const Type& inferred) {
  declared.shape = rules::merged(declared.shape, inferred.shape);
  if (!declared.tuple) return declared;
  Types members;
  for (size_t i = 0; i < declared.tuple->size(); ++i)
    members.push_back(refined((*declared.tuple)[i], (*inferred.tuple)[i]));
  return tuple_type(std::move(members));
}

Types check_and_infer(const Node& node) {
  check_counts(node);
  check_quantized_axes(node);
  Types inferred = apply_rules(node);
  require(node, compatible(inferred, node.types), "the results must be {}, found {}", inferred, node.types);
  return inferred;
}

using Functions = std::unordered_map<std::string_view, const Function*>;

bool is_namespaced(const std::string& name) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '$' || c == '.'; };
  return name.find('.') != std::string::npos && name.front() != '.' && name.back() != '.' &&
         std::isdigit(static_cast<unsigned char>(name.front())) == 0 && std::ranges::all_of(name, is_plain);
}

void check_call(const Node& node, const Functions& functions) {
  if (node.op == Op::Composite) {
    const std::string& name = node.attributes.text("name");
    require(node, is_namespaced(name), "its name must have a namespace, as in \"my.op\", found \"{}\"", name);
  }
  const std::string& callee = node.attributes.text(node.op == Op::Call ? "callee" : "decomposition");
  const auto found = functions.find(callee);
  require(node, found != functions.end(), "there is no function @{} with a body", callee);
  const Region& body = found->second->body;
  require(node, types_of(body.parameters) == types_of(node.operands) && types_of(body.results) == node.types,
          "@{} is {} -> {}, but is called as {} -> {}", callee, body.parameters, body.results, node.operands,
          node.types);
}

using Scope = std::unordered_set<const Node*>;

void check_dominance(const Region& region, Scope& defined) {
  for (const Value parameter : region.parameters) defined.insert(parameter.node);
  for (const Node* node : region.nodes) {
    for (const Value operand : node->operands)
      require(*node, defined.contains(operand.node), "it uses a {} that is not in scope", info(operand.node->op).name);
    for (const Region& inner : node->regions) check_dominance(inner, defined);
    require(*node, defined.insert(node).second, "it is listed twice");
  }
  for (const Value result : region.results)
    require(*result.node, defined.contains(result.node), "it is the result of a region that cannot see it");
  for (const Value parameter : region.parameters) defined.erase(parameter.node);
  for (const Node* node : region.nodes) defined.erase(node);
}

}  // namespace

void verify_after_pass(const Module& module) {
  for (const Function& function : module.functions) {
    Scope defined;
    check_dominance(function.body, defined);
    // A call that has become a routine has the routine's attributes, and not the specification's.
    walk(function.body, [](const Node& node) {
      if (node.op != Op::CustomCall) check_and_infer(node);
    });
  }
}

std::vector<Type> check_node(const Node& node) {
  Types types = check_and_infer(node);
  for (size_t i = 0; i < types.size(); ++i) types[i] = refined(node.types[i], types[i]);
  return types;
}

void verify(const Module& module) {
  Functions functions;
  for (const Function& function : module.functions) {
    if (!functions.emplace(function.name, &function).second)
      fail(ErrorKind::Invalid, "@{} is defined twice", function.name);
  }
  for (const Function& function : module.functions) {
    walk(function.body, [&](const Node& node) {
      check_and_infer(node);
      if (is_dynamic(node.op) && node.op != Op::SetDimensionSize) {
        if (Node twin = node; make_static(twin, constant_of)) check_and_infer(twin);
      }
      if (node.op == Op::Call || node.op == Op::Composite) check_call(node, functions);
    });
  }
}

}  // namespace canter
