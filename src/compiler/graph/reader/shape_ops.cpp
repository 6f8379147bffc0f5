#include "compiler/graph/reader/shape_ops.h"

#include <algorithm>
#include <array>
#include <map>

#include "compiler/graph/ir/limits.h"

namespace canter {
namespace {

// The op in hand, with checks on what was written.
class Reading {
 public:
  Reading(Builder& owner, const ShapeOp& written) : builder(owner), op(written) {}

  void require(bool condition, std::string_view rule) const {
    if (condition) return;
    fail(ErrorKind::Invalid, "{}: {}: {}, found operands {}", to_string(builder.location()), op.name, rule,
         to_string(types_of(op.operands)));
  }

  const Type& result() const {
    require(op.result.has_value(), "it needs a result type");
    return *op.result;  // NOLINT(bugprone-unchecked-optional-access): require() throws.
  }

  Value operand(size_t index) const { return op.operands[index]; }

  // MLIR's integers have no sign; the op's name gives them one.
  Value as_unsigned(Value x) const {
    return is_signed(x.dtype()) ? builder.bitcast(x, unsigned_type(bit_width(x.dtype()))) : x;
  }

  Value like(Value x, double number) const {
    require(x.type().is_static(), "it takes scalars or static tensors");
    return builder.splat(x.type(), number);
  }

  Value list_of(Values scalars) const {
    require(std::ssize(scalars) <= kMaxMembers, "it has too many elements");
    if (scalars.empty()) return builder.splat({DType::I64, {0}}, 0);
    for (Value& scalar : scalars) {
      require(scalar.type().rank() == 0, "it takes scalars");
      scalar = builder.reshape(scalar, {1});
    }
    return builder.concatenate(scalars, 0);
  }

  // A list of sizes, from before any cast that hid its length.
  Value sizes(size_t index) const {
    Value list = operand(index);
    while (!list.type().is_static() && list.node->op == Op::Cast && list.node->operands.size() == 1)
      list = list.node->operands[0];
    require(list.type() == Type(DType::I64, {list.type().size()}) && list.type().is_static() &&
                list.type().size() <= kMaxRank,
            "it takes a known number of indices");
    return list;
  }

  Value size_of(Value x, int64_t dimension) const {
    return builder.convert(builder.op(Op::GetDimensionSize, {x}, {DType::I32, {}}, {{"dimension", dimension}}),
                           DType::I64);
  }

  Builder& builder;
  const ShapeOp& op;
};

template <Op kOp>
Value plain(const Reading& r) {
  return r.builder.op(kOp, r.op.operands, r.op.operands.back().type());
}

template <Op kOp>
Value without_sign(const Reading& r) {
  return r.builder.convert(r.builder.binary(kOp, r.as_unsigned(r.operand(0)), r.as_unsigned(r.operand(1))),
                           r.operand(0).dtype());
}

// Division that rounds down, or up.
template <int kDirection>
Value rounding_divide(const Reading& r) {
  Builder& b = r.builder;
  const Value quotient = b.binary(Op::Divide, r.operand(0), r.operand(1));
  const Value rest = b.binary(Op::Remainder, r.operand(0), r.operand(1));
  const Value side = b.binary(Op::Multiply, b.unary(Op::Sign, rest), b.unary(Op::Sign, r.operand(1)));
  const Value step = r.like(side, kDirection);
  return b.select(b.compare("EQ", side, step), b.binary(Op::Add, quotient, step), quotient);
}

Value compare_integers(const Reading& r) {
  constexpr std::array<std::string_view, 10> kPredicates = {"eq",  "ne",  "slt", "sle", "sgt",
                                                            "sge", "ult", "ule", "ugt", "uge"};
  constexpr std::array kDirections = {"EQ", "NE", "LT", "LE", "GT", "GE", "LT", "LE", "GT", "GE"};
  const Attribute* given = r.op.attributes.find("predicate");
  r.require(given != nullptr, "it needs a predicate");
  const auto* word = given->as<std::string>();
  const int64_t number =
      word != nullptr ? std::ranges::find(kPredicates, *word) - kPredicates.begin() : given->integer().value_or(-1);
  r.require(number >= 0 && number < std::ssize(kPredicates), "its predicate is unknown");
  const bool has_sign = kPredicates[number][0] == 's';
  const auto read = [&](Value x) {
    if (!has_sign) return r.as_unsigned(x);
    return x.dtype() == DType::Bool ? r.builder.unary(Op::Not, x) : x;  // True is -1.
  };
  return r.builder.compare(kDirections[number], read(r.operand(0)), read(r.operand(1)));
}

Value convert_signed(const Reading& r) {
  Builder& b = r.builder;
  const Value x = r.operand(0);
  const DType to = r.result().dtype;
  if (x.dtype() == DType::Bool) return b.unary(Op::Negate, b.convert(x, to));
  return b.convert(to == DType::Bool && is_integer(x.dtype()) ? b.binary(Op::And, x, r.like(x, 1)) : x, to);
}

Value convert_unsigned(const Reading& r) { return r.builder.convert(r.as_unsigned(r.operand(0)), r.result().dtype); }

Value constant(const Reading& r) {
  const Attribute* value = r.op.attributes.find(r.op.name == "shape.const_shape" ? "shape" : "value");
  r.require(value != nullptr, "it needs a value");
  if (const auto* literal = value->as<Literal>()) return r.builder.constant(*literal);
  if (const auto* flag = value->as<bool>()) return r.builder.splat({DType::Bool, {}}, *flag ? 1 : 0);
  if (const auto* integer = value->as<int64_t>())
    return r.builder.constant(Literal::splat_bits({DType::I64, {}}, *integer));
  r.require(value->as<double>() != nullptr, "its value must be a number or a tensor");
  return r.builder.splat({DType::F64, {}}, *value->as<double>());
}

Value dimension(const Reading& r) {
  const Literal* index = constant_of(r.operand(1));
  r.require(index != nullptr && index->type() == Type(DType::I64, {}), "the dimension must be a constant index");
  return r.size_of(r.operand(0), index->integer(0));
}

Value from_elements(const Reading& r) {
  r.require(r.result().is_static() && r.result().size() == std::ssize(r.op.operands),
            "it needs a scalar for each element");
  return r.builder.convert(r.builder.reshape(r.list_of(r.op.operands), r.result().shape),
                           r.op.operands.empty() ? r.result().dtype : r.operand(0).dtype());
}

Value extract(const Reading& r) {
  r.require(!r.op.operands.empty() && r.operand(0).type().rank() + 1 == std::ssize(r.op.operands),
            "it needs an index for each dimension");
  const Values indices(r.op.operands.begin() + 1, r.op.operands.end());
  if (indices.empty()) return r.operand(0);
  return r.builder.reshape(r.builder.dynamic_slice(r.operand(0), indices, Ints(indices.size(), 1)), {});
}

// Its contents may be anything, and are zeros.
Value empty(const Reading& r) {
  const Type& type = r.result();
  r.require(std::ranges::count(type.shape, kDynamic) == std::ssize(r.op.operands), "it needs each unknown size");
  Values sizes;
  auto given = r.op.operands.begin();
  for (const int64_t size : type.shape)
    sizes.push_back(size == kDynamic ? *given++ : r.builder.constant(Literal::splat_bits({DType::I64, {}}, size)));
  return r.builder.op(Op::DynamicBroadcastInDim, {r.builder.splat({type.dtype, {}}, 0), r.list_of(sizes)}, type,
                      {{"broadcast_dimensions", Ints()},
                       {"known_expanding_dimensions", Ints()},
                       {"known_nonexpanding_dimensions", Ints()}});
}

Value shape_of(const Reading& r) {
  Values sizes;
  for (int64_t i = 0; i < r.operand(0).type().rank(); ++i) sizes.push_back(r.size_of(r.operand(0), i));
  return r.list_of(sizes);
}

Value count_elements(const Reading& r) {
  return r.builder.reduce(Op::Multiply, r.sizes(0), r.builder.splat({DType::I64, {}}, 1), {0});
}

Value broadcast_shapes(const Reading& r) {
  Builder& b = r.builder;
  int64_t rank = 0;
  for (size_t i = 0; i < r.op.operands.size(); ++i) rank = std::max(rank, r.sizes(i).type().size());
  const Value ones = b.splat({DType::I64, {rank}}, 1);
  Value shape = ones;
  for (size_t i = 0; i < r.op.operands.size(); ++i) {
    const Value own = b.pad(r.sizes(i), b.splat({DType::I64, {}}, 1), {rank - r.sizes(i).type().size()}, {0});
    shape = b.select(b.compare("EQ", own, ones), shape, own);
  }
  return shape;
}

// The ops that rely on the constraint are verified again once their shapes are known.
Value witness(const Reading& r) { return r.builder.splat({DType::Bool, {}}, 1); }

Value assertion(const Reading& r) {
  r.builder.node(Op::CustomCall, r.op.operands, {},
                 {{"call_target_name", std::string("shape_assertion")},
                  {"has_side_effect", true},
                  {"api_version", int64_t{1}},
                  {"error_message", r.op.attributes.text("msg")}});
  return {};
}

struct Row {
  int operands;
  Value (*build)(const Reading&);
};

const std::map<std::string_view, Row>& table() {
  using enum Op;
  static const std::map<std::string_view, Row> kRows = {
      {"arith.addf", {2, plain<Add>}},
      {"arith.addi", {2, plain<Add>}},
      {"arith.andi", {2, plain<And>}},
      {"arith.ceildivsi", {2, rounding_divide<1>}},
      {"arith.cmpi", {2, compare_integers}},
      {"arith.constant", {0, constant}},
      {"arith.divf", {2, plain<Divide>}},
      {"arith.divsi", {2, plain<Divide>}},
      {"arith.divui", {2, without_sign<Divide>}},
      {"arith.extf", {1, convert_signed}},
      {"arith.extsi", {1, convert_signed}},
      {"arith.extui", {1, convert_unsigned}},
      {"arith.floordivsi", {2, rounding_divide<-1>}},
      {"arith.fptosi", {1, convert_signed}},
      {"arith.index_cast", {1, convert_signed}},
      {"arith.index_castui", {1, convert_unsigned}},
      {"arith.maxsi", {2, plain<Maximum>}},
      {"arith.maxui", {2, without_sign<Maximum>}},
      {"arith.minsi", {2, plain<Minimum>}},
      {"arith.minui", {2, without_sign<Minimum>}},
      {"arith.mulf", {2, plain<Multiply>}},
      {"arith.muli", {2, plain<Multiply>}},
      {"arith.negf", {1, plain<Negate>}},
      {"arith.ori", {2, plain<Or>}},
      {"arith.remsi", {2, plain<Remainder>}},
      {"arith.remui", {2, without_sign<Remainder>}},
      {"arith.select", {3, plain<Select>}},
      {"arith.sitofp", {1, convert_signed}},
      {"arith.subf", {2, plain<Subtract>}},
      {"arith.subi", {2, plain<Subtract>}},
      {"arith.truncf", {1, convert_signed}},
      {"arith.trunci", {1, convert_signed}},
      {"arith.uitofp", {1, convert_unsigned}},
      {"arith.xori", {2, plain<Xor>}},
      {"cf.assert", {1, assertion}},
      {"shape.assuming_all", {kVariadic, witness}},
      {"shape.broadcast", {kVariadic, broadcast_shapes}},
      {"shape.const_shape", {0, constant}},
      {"shape.cstr_broadcastable", {kVariadic, witness}},
      {"shape.cstr_eq", {kVariadic, witness}},
      {"shape.get_extent", {2, extract}},
      {"shape.num_elements", {1, count_elements}},
      {"shape.shape_of", {1, shape_of}},
      {"tensor.dim", {2, dimension}},
      {"tensor.empty", {kVariadic, empty}},
      {"tensor.extract", {kVariadic, extract}},
      {"tensor.from_elements", {kVariadic, from_elements}},
  };
  return kRows;
}

bool is_plain_tensor(const Type& type) {
  return type.dtype != DType::Token && !type.tuple && !type.quantization && !type.is_buffer;
}

}  // namespace

bool is_shape_op(std::string_view name) { return table().contains(name); }

Value build_shape_op(Builder& builder, const ShapeOp& op) {
  const Row& row = table().at(op.name);
  const Reading reading(builder, op);
  reading.require(row.operands == kVariadic || row.operands == std::ssize(op.operands),
                  fmt::format("it takes {} operands", row.operands));
  reading.require(
      std::ranges::all_of(op.operands, is_plain_tensor, &Value::type) && (!op.result || is_plain_tensor(*op.result)),
      "it works on scalars and tensors");
  const Value value = row.build(reading);
  // The verifier then holds the two types together.
  return value && op.result && *op.result != value.type() ? builder.op(Op::Cast, {value}, *op.result) : value;
}

}  // namespace canter
