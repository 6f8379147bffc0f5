#include "compiler/graph/reader/common.h"
#include "compiler/graph/reader/text/syntax.h"

namespace canter::text {

Type Syntax::type() {
  const Nesting nesting(depth_);
  if (accept_word("tensor")) return shaped_type();
  if (accept_word("memref")) return buffer_type(shaped_type());
  if (accept_word("tuple") || accept("!stablehlo.future")) {  // A future is the tuple of its values.
    std::vector<Type> members;
    expect("<");
    list(">", [&] { members.push_back(type()); });
    return checked_tuple_type(std::move(members));
  }
  if (accept("!stablehlo.token") || accept("!mhlo.token")) return {DType::Token, {}};
  if (peek() != '!') expected("a tensor, token or tuple type");
  return element_type();
}

std::vector<Type> Syntax::type_list() {
  if (!accept("(")) return {type()};
  std::vector<Type> types;
  list(")", [&] { types.push_back(type()); });
  return types;
}

Type Syntax::shaped_type() {
  expect("<");
  if (peek() == '*') fail(ErrorKind::Invalid, "a tensor must have a rank");
  Ints shape;
  while (peek() == '?' || (peek() >= '0' && peek() <= '9')) {
    shape.push_back(accept("?") ? kDynamic : decimal());
    expect("x");
  }
  Type result = tensor_type(element_type(), std::move(shape));
  if (accept(",")) read_encoding(result);
  expect(">");
  return result;
}

void Syntax::read_encoding(Type& type) {
  const bool is_long_form = accept("#stablehlo.type_extensions") || accept("#mhlo.type_extensions");
  if (!is_long_form && !accept("#stablehlo.bounds")) {
    attribute();
    return;
  }
  expect("<");
  if (is_long_form) {
    for (const char* token : {"bounds", "=", "["}) expect(token);
  }
  Ints bounds;
  list(is_long_form ? "]" : ">", [&] { bounds.push_back(accept("?") ? kDynamic : decimal()); });
  if (is_long_form) expect(">");
  if (bounds.size() != type.shape.size())
    fail(ErrorKind::Invalid, "{} needs {} bounds, found {}", to_string(type), type.rank(), bounds.size());
  type.bounds = std::make_shared<const Ints>(std::move(bounds));
}

Type Syntax::element_type() {
  const Nesting nesting(depth_);
  if (accept("!quant.uniform")) return quantized();
  if (peek() == '!') {
    const std::string_view alias = name('!');
    const auto found = type_aliases_.find(alias);
    if (found == type_aliases_.end()) fail(ErrorKind::Invalid, "the type !{} is unknown", alias);
    return found->second;
  }
  if (accept_word("complex")) {
    expect("<");
    const Type part = element_type();
    expect(">");
    return complex_type(part);
  }
  const std::optional<DType> dtype = peek_word() == "index" ? DType::I64 : find_dtype(peek_word());
  if (!dtype) expected("an element type of StableHLO");
  word();
  return {*dtype, {}};
}

// <i8<-127:127>:f32, scale:zero_point> or <i8:f32:axis, {scale:zero_point, ...}>
Type Syntax::quantized() {
  expect("<");
  std::string storage_name(word());
  if (storage_name.starts_with('u') && !storage_name.starts_with("ui")) storage_name.insert(1, "i");
  const std::optional<DType> storage = find_dtype(storage_name);
  if (!storage || !is_integer(*storage) || bit_width(*storage) > 32) {
    fail(ErrorKind::Invalid, "a quantised type must be stored in an integer of up to 32 bits, found {}", storage_name);
  }
  Quantization q;
  std::tie(q.storage_min, q.storage_max) = integer_range(*storage);
  if (accept("<")) {
    q.storage_min = integer();
    expect(":");
    q.storage_max = integer();
    expect(">");
  }
  expect(":");
  q.expressed = element_type().dtype;
  const auto parameters = [&] {
    q.scales.push_back(decode_float(DType::F64, element_bits(*this, DType::F64)));
    q.zero_points.push_back(accept(":") ? integer() : 0);
  };
  if (accept(":")) q.axis = decimal();
  expect(",");
  if (q.axis >= 0) {
    expect("{");
    list("}", parameters);
  } else {
    parameters();
  }
  expect(">");
  return quantized_type(*storage, std::move(q));
}

}  // namespace canter::text
