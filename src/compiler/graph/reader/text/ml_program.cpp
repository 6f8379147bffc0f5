// The custom forms of the ml_program dialect's globals.
#include "compiler/graph/reader/globals.h"
#include "compiler/graph/reader/text/parser.h"

namespace canter::text {

// private mutable @name(dense<0> : tensor<i32>) : tensor<i32>
void Parser::pretty_global() {
  Attributes attributes;
  accept_visibility();
  attributes.set("is_mutable", accept_word("mutable"));
  attributes.set("sym_name", symbol());
  if (accept("(")) {
    attributes.set("value", attribute());
    expect(")");
  }
  expect(":");
  attributes.set("type", type());
  if (peek() == '{' && !looking_at("{-#")) skip_brackets();
  add_global(module_, std::move(attributes));
}

// "@name : type" for a load, and "@name = %value : type" for a store.
void Parser::pretty_global_use(Node& node) {
  node.attributes.set("global", symbol());
  if (accept("=")) node.operands = {operand()};
  optional_dictionary(node.attributes);
  expect(":");
  if (node.operands.empty()) {
    node.types = {type()};
  } else {
    check_operand_types(node, {type()});
  }
  optional_dictionary(node.attributes);
}

}  // namespace canter::text
