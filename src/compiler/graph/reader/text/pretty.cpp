// The custom forms of ops. Most are operands, then "keyword = value" items, then attributes and types.
#include <algorithm>
#include <utility>

#include "compiler/graph/ir/builder.h"
#include "compiler/graph/reader/common.h"
#include "compiler/graph/reader/text/parser.h"

namespace canter::text {
namespace {

struct Keyword {
  Op op;
  std::string_view spelling;
  std::string_view attribute;
};

// Any other keyword is the name of its attribute.
constexpr Keyword kKeywords[] = {
    {Op::Broadcast, "sizes", "broadcast_sizes"},
    {Op::BroadcastInDim, "dims", "broadcast_dimensions"},
    {Op::Concatenate, "dim", "dimension"},
    {Op::Convolution, "lhs_dilate", "lhs_dilation"},
    {Op::Convolution, "pad", "padding"},
    {Op::Convolution, "reverse", "window_reversal"},
    {Op::Convolution, "rhs_dilate", "rhs_dilation"},
    {Op::Convolution, "stride", "window_strides"},
    {Op::Dot, "precision", "precision_config"},
    {Op::DotGeneral, "precision", "precision_config"},
    {Op::DynamicBroadcastInDim, "dims", "broadcast_dimensions"},
    {Op::DynamicIota, "dim", "iota_dimension"},
    {Op::DynamicSlice, "sizes", "slice_sizes"},
    {Op::Einsum, "config", "einsum_config"},
    {Op::Fft, "length", "fft_length"},
    {Op::Fft, "type", "fft_type"},
    {Op::GetDimensionSize, "dim", "dimension"},
    {Op::Iota, "dim", "iota_dimension"},
    {Op::Pad, "high", "edge_padding_high"},
    {Op::Pad, "interior", "interior_padding"},
    {Op::Pad, "low", "edge_padding_low"},
    {Op::Reverse, "dims", "dimensions"},
    {Op::Rng, "distribution", "rng_distribution"},
    {Op::RngBitGenerator, "algorithm", "rng_algorithm"},
    {Op::SetDimensionSize, "dim", "dimension"},
    {Op::Transpose, "dims", "permutation"},
    {Op::UnaryEinsum, "config", "einsum_config"},
};

constexpr Op kCommutative[] = {Op::Add, Op::And, Op::Maximum, Op::Minimum, Op::Multiply, Op::Or, Op::Xor};

std::string_view attribute_for(Op op, std::string_view keyword) {
  for (const Keyword& row : kKeywords) {
    if (row.op == op && row.spelling == keyword) return row.attribute;
  }
  const bool is_hint = op == Op::TopK || op >= Op::ManualComputation || op == Op::CustomCall;
  if (!is_hint && find_attribute(op, keyword) == nullptr) {
    fail(ErrorKind::Invalid, "{}: it has no attribute called {}", info(op).name, keyword);
  }
  return keyword;
}

}  // namespace

void Parser::optional_dictionary(Attributes& into) {
  if (peek() == '{') dictionary(into);
}

void Parser::pretty_op(Node& node) {
  switch (node.op) {
    case Op::Constant: pretty_constant(node); return;
    case Op::Reduce: pretty_reduce(node); return;
    case Op::While: pretty_while(node); return;
    case Op::ChloScan: pretty_scan(node); return;
    case Op::ManualComputation:
    case Op::NamedComputation: pretty_computation(node); return;
    case Op::Call: node.attributes.set("callee", symbol()); break;
    case Op::Composite: node.attributes.set("name", string()); break;
    case Op::CustomCall:
      if (node.attributes.find("call_target_name") != nullptr) {
        pretty_check(node);
        return;
      }
      node.attributes.set("call_target_name", symbol());
      break;
    case Op::Compare:
      node.attributes.set("comparison_direction", std::string(word()));
      expect(",");
      break;
    case Op::OptimizationBarrier:
      optional_dictionary(node.attributes);
      if (accept("()")) return;
      break;
    default: break;
  }
  if (node.op != Op::Composite && accept("(")) pretty_items(node, ")");
  pretty_items(node, "");
  if (node.op == Op::Composite && peek() == '(') region_list(node);
  if (node.op == Op::Slice) slice_ranges(node);
  if (node.op == Op::GetTupleElement) {
    expect("[");
    node.attributes.set("index", integer());
    expect("]");
  }
  optional_dictionary(node.attributes);
  expect(":");
  pretty_types(node);
}

void Parser::pretty_items(Node& node, std::string_view close) {
  do {
    if (peek() == '%') node.operands.push_back(operand());
    if (node.op >= Op::ManualComputation && peek() == '<') node.attributes.set("sharding", bracketed());
    if (peek_word().empty()) continue;
    const std::string_view keyword = word();
    if (node.op == Op::Compare) {
      node.attributes.set("compare_type", std::string(keyword));
    } else {
      expect("=");
      keyword_value(node, keyword);
    }
  } while (accept(","));
  if (!close.empty()) expect(close);
}

void Parser::keyword_value(Node& node, std::string_view keyword) {
  const Nesting nesting(depth_);
  Attributes& attributes = node.attributes;
  if (keyword == "batching_dims" || keyword == "contracting_dims") {
    const std::string_view role = keyword.substr(0, keyword.find('_'));
    attributes.set(fmt::format("lhs_{}_dimensions", role), integer_list());
    expect("x");
    attributes.set(fmt::format("rhs_{}_dimensions", role), integer_list());
  } else if (keyword == "algorithm" && node.op == Op::DotGeneral) {
    Attributes algorithm;
    fields(algorithm);
    attributes.set(keyword, std::move(algorithm));
  } else if (keyword == "dim_numbers") {
    convolution_dimensions(attributes);
  } else if (keyword == "window") {
    expect("{");
    pretty_items(node, "}");
  } else if (keyword == "pad") {
    Ints padding;
    expect("[");
    list("]", [&] {
      const Ints pair = integer_list();
      if (pair.size() != 2) fail(ErrorKind::Invalid, "padding comes in pairs, found {}", to_string(pair));
      padding.insert(padding.end(), pair.begin(), pair.end());
    });
    attributes.set("padding", std::move(padding));
  } else if (keyword == "format") {  // e5m10
    expect("e");
    attributes.set("exponent_bits", decimal());
    expect("m");
    attributes.set("mantissa_bits", decimal());
  } else {
    const std::string_view name = attribute_for(node.op, keyword);
    // A colon after a number or a string here starts the op's types, not the value's.
    if (peek() == '-' || (peek() >= '0' && peek() <= '9')) {
      attributes.set(name, keyword == "tolerance" ? Attribute(real()) : Attribute(integer()));
    } else {
      attributes.set(name, peek() == '"' ? Attribute(string()) : attribute());
    }
  }
}

void Parser::slice_ranges(Node& node) {
  Ints start;
  Ints limit;
  Ints strides;
  expect("[");
  list("]", [&] {
    start.push_back(integer());
    expect(":");
    limit.push_back(integer());
    strides.push_back(accept(":") ? integer() : 1);
  });
  node.attributes = {{"start_indices", start}, {"limit_indices", limit}, {"strides", strides}};
}

// A function type, or a short form that leaves out the types that follow from the others.
void Parser::pretty_types(Node& node) {
  if (peek() == '(') {
    function_type(node);
    return;
  }
  std::vector<Type> types;
  do {
    types.push_back(type());
  } while (accept(","));
  if (accept("->") || accept_word("to")) {
    node.types = type_list();
  } else if (node.op == Op::OptimizationBarrier) {
    node.types = types;
  } else if (node.op == Op::Tuple && types[0].tuple) {
    node.types = std::exchange(types, *types[0].tuple);
  } else if (node.op == Op::Select && types.size() == 2) {
    node.types = {types[1]};
    types.push_back(node.type());
  } else if (types.size() == 1) {
    if (info(node.op).results != 0) node.types = types;
    if (node.op == Op::Complex) types[0].dtype = part_type(types[0].dtype);
    types.resize(node.operands.size(), Type(types[0]));
  }
  check_operand_types(node, types);
}

void Parser::pretty_constant(Node& node) {
  if (peek() == '(') {
    generic_op(node);
    return;
  }
  optional_dictionary(node.attributes);
  node.attributes.set("value", attribute());
  node.types = {node.attributes.literal("value").type()};
}

// "%a, %b, option = 1 : type" or "%a, dense<...> : type, option = 1".
void Parser::pretty_check(Node& node) {
  node.operands.push_back(operand());
  expect(",");
  if (peek_word().starts_with("dense")) node.attributes.set("value", attribute());
  if (node.attributes.find("value") == nullptr || accept(",")) pretty_items(node, "");
  optional_dictionary(node.attributes);
  if (accept(":")) {
    do {
      type();
    } while (accept(","));
  }
  optional_dictionary(node.attributes);
}

void Parser::pretty_return(Node& node) {
  if (peek() != '%') return;
  std::vector<Type> types;
  list(":", [&] { node.operands.push_back(operand()); });
  do {
    types.push_back(type());
  } while (accept(","));
  check_operand_types(node, types);
}

void Parser::pretty_reduce(Node& node) {
  Values inits;
  while (accept("(")) {
    node.operands.push_back(operand());
    expect_word("init");
    expect(":");
    inits.push_back(operand());
    expect(")");
    accept(",");
  }
  node.operands.insert(node.operands.end(), inits.begin(), inits.end());
  std::optional<Op> combiner;
  if (accept_word("applies")) {
    combiner = resolve_op(peek_word(), node.attributes);
    if (!combiner || inits.size() != 1 || std::ranges::find(kCommutative, *combiner) == std::end(kCommutative)) {
      expected("a commutative op that reduces one input");
    }
    word();
  }
  expect_word("across");
  expect_word("dimensions");
  expect("=");
  node.attributes.set("dimensions", integer_list());
  optional_dictionary(node.attributes);
  expect(":");
  function_type(node);
  if (combiner) {
    const Type scalar = inits[0].type();
    Region unused;
    node.regions.push_back(
        Builder(module_, unused, node.location).region({scalar, scalar}, [&](Builder& body, const Values& pair) {
          return Values{body.op(*combiner, pair, scalar)};
        }));
    return;
  }
  // The parameters are written as one pair for each input, but all the first ones come first.
  expect_word("reducer");
  Parameters parameters;
  for (int64_t i = 0; peek() == '('; ++i) {
    const Parameters pair = parameter_list();
    if (pair.size() != 2)
      fail(ErrorKind::Invalid, "a reducer takes a pair of parameters for each input, found {}", pair.size());
    parameters.insert(parameters.begin() + i, pair[0]);
    parameters.push_back(pair[1]);
  }
  node.regions.push_back(region(std::move(parameters)));
}

void Parser::pretty_while(Node& node) {
  Parameters parameters;
  expect("(");
  list(")", [&] {
    const std::string_view carry = name('%');
    expect("=");
    node.operands.push_back(operand());
    parameters.push_back({carry, node.operands.back().type()});
  });
  if (accept(":")) {
    do {
      node.types.push_back(type());
    } while (accept(","));
  }
  check_operand_types(node, node.types);
  if (accept_word("attributes")) dictionary(node.attributes);
  for (const char* keyword : {"cond", "do"}) {
    expect_word(keyword);
    node.regions.push_back(region(parameters));
  }
}

void Parser::pretty_scan(Node& node) {
  operand_list(node);
  const int64_t inputs = std::ssize(node.operands);
  expect_word("inits");
  operand_list(node);
  node.attributes.set("carries", std::ssize(node.operands) - inputs);
  expect_word("dimension");
  expect("=");
  node.attributes.set("dimension", integer());
  if (accept_word("attributes")) dictionary(node.attributes);
  node.regions.push_back(region());
  expect(":");
  function_type(node);
}

void Parser::pretty_computation(Node& node) {
  if (peek() == '<') skip_brackets();
  operand_list(node);
  while (!peek_word().empty()) {  // The shardings and the manual axes.
    const std::string_view name = word();
    expect("=");
    node.attributes.set(name, bracketed());
  }
  node.regions.push_back(region(parameter_list()));
  optional_dictionary(node.attributes);
  expect(":");
  function_type(node);
}

}  // namespace canter::text
