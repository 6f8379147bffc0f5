// The forms of the ops in compiler/graph/reader/shape_ops.h, whose types may be bare scalars.
#include "compiler/graph/reader/shape_ops.h"

#include "compiler/graph/reader/text/parser.h"

namespace canter::text {

Type Parser::scalar_or_tensor_type() {
  if (accept("!shape.witness")) return {DType::Bool, {}};
  if (accept("!shape.size")) return {DType::I64, {}};
  if (accept("!shape.shape")) return {DType::I64, {kDynamic}};
  return peek_word() == "tensor" ? type() : element_type();
}

std::vector<Type> Parser::scalar_or_tensor_types() {
  if (!accept("(")) return {scalar_or_tensor_type()};
  std::vector<Type> types;
  list(")", [&] { types.push_back(scalar_or_tensor_type()); });
  return types;
}

void Parser::generic_shape_op(ShapeOp& op) {
  expect("(");
  list(")", [&] { op.operands.push_back(operand()); });
  optional_properties(op.attributes);
  optional_dictionary(op.attributes);
  expect(":");
  scalar_or_tensor_types();
  expect("->");
  if (const std::vector<Type> results = scalar_or_tensor_types(); !results.empty()) op.result = results[0];
}

void Parser::pretty_shape_op(ShapeOp& op) {
  const auto next_operand = [&] { op.operands.push_back(operand()); };
  if (op.name == "arith.constant") {
    optional_dictionary(op.attributes);
    op.attributes.set("value", attribute());
    return;
  }
  if (op.name == "arith.cmpi") {
    op.attributes.set("predicate", std::string(word()));
    expect(",");
  } else if (op.name == "shape.const_shape") {
    const Ints sizes = integer_list();
    op.attributes.set("shape", Literal::from_integers({DType::I64, {std::ssize(sizes)}}, sizes));
  }
  if (accept("(")) list(")", next_operand);
  for (bool more = op.name != "shape.const_shape"; more && peek() == '%'; more = accept(",")) next_operand();
  if (accept("[")) list("]", next_operand);
  if (op.name == "cf.assert") op.attributes.set("msg", string());
  // Promises about the operands, which allow shortcuts that we do not take.
  for (const char* flag : {"exact", "nneg", "overflow", "fastmath"}) {
    if (accept_word(flag) && peek() == '<') skip_brackets();
  }
  optional_dictionary(op.attributes);
  if (!accept(":")) return;
  Type last;
  do {
    last = scalar_or_tensor_type();
  } while (accept(","));
  if (accept("->") || accept_word("to")) {
    op.result = scalar_or_tensor_type();
  } else if (op.name == "shape.const_shape" || op.name == "tensor.empty" || op.name == "tensor.from_elements") {
    op.result = last;
  }
}

// "%witness -> (types) { ... }". Its ops join the region around it.
Values Parser::assuming(Region& into, bool generic) {
  if (generic) expect("(");
  operand();
  if (generic) {
    for (const char* token : {")", "("}) expect(token);
  } else if (accept("->")) {
    scalar_or_tensor_types();
  }
  const Region body = region();
  if (!body.parameters.empty()) fail(ErrorKind::Invalid, "shape.assuming: its region takes no parameters");
  if (generic) {
    for (const char* token : {")", ":", "(", "!shape.witness", ")", "->"}) expect(token);
    scalar_or_tensor_types();
  }
  into.nodes.insert(into.nodes.end(), body.nodes.begin(), body.nodes.end());
  return body.results;
}

Values Parser::shape_op(Region& into, std::string_view name, bool generic, const SourceLocation* location) {
  if (name == kAssuming) return assuming(into, generic);
  ShapeOp op{name};
  if (generic) {
    generic_shape_op(op);
  } else {
    pretty_shape_op(op);
  }
  Builder builder(module_, into, location);
  const Value result = build_shape_op(builder, op);
  return result ? Values{result} : Values();
}

}  // namespace canter::text
