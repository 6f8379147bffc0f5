#include "compiler/graph/reader/text/parser.h"

#include <algorithm>

#include "compiler/graph/ir/builder.h"
#include "compiler/graph/ir/limits.h"
#include "compiler/graph/ir/verify/verify.h"
#include "compiler/graph/reader/common.h"
#include "compiler/graph/reader/globals.h"
#include "compiler/graph/reader/text/text.h"

namespace canter {
namespace text {
namespace {

bool is_return(std::string_view name) {
  return name == "return" || name == "func.return" || name == "stablehlo.return" || name == "mhlo.return" ||
         name == "sdy.return" || name == "ml_program.return" || name == "shape.assuming_yield";
}

}  // namespace

SourceLocation Parser::here() {
  peek();
  if (offset() < counted_) {
    counted_ = line_start_ = 0;
    line_ = 1;
  }
  const std::string_view before = text().substr(0, offset());
  for (size_t end = before.find('\n', counted_); end != std::string_view::npos; end = before.find('\n', end + 1)) {
    line_start_ = end + 1;
    ++line_;
  }
  counted_ = offset();
  return {std::string(file_name_), line_, static_cast<int>(offset() - line_start_) + 1, ""};
}

void Parser::read_file() {
  while (!done()) {
    if (!accept_definition()) module_item();
  }
}

void Parser::use_source_locations() {
  for (const auto& [node, start] : source_locations_) {
    SourceLocation place = location_at(start);
    if (place.file.empty()) place = {node->location->file, node->location->line, node->location->column, place.name};
    node->location = module_.new_location(std::move(place));
  }
}

void Parser::module_item() {
  const Nesting nesting(depth_);
  if (accept_word("module") || accept_word("builtin.module")) {
    if (peek() == '@') module_.name = symbol();
    Attributes attributes;
    if (accept_word("attributes")) dictionary(attributes);
    add_module_attributes(module_, std::move(attributes));
    module_body();
  } else if (accept_word("func.func") || accept_word("ml_program.func")) {
    pretty_function();
  } else if (accept_word("ml_program.global")) {
    pretty_global();
  } else if (accept("\"ml_program.global\"")) {
    Node& node = *module_.new_node(Op::Parameter);
    generic_op(node);
    add_global(module_, std::move(node.attributes));
  } else if (accept_word("sdy.mesh")) {
    const std::string name = symbol();
    expect("=");
    append_to_module_list(module_, kMeshes, Attributes{{"sym_name", name}, {"mesh", bracketed()}});
    if (peek() == '{') skip_brackets();
  } else if (accept("\"func.func\"")) {
    generic_function();
  } else if (const bool is_module = accept("\"builtin.module\""); is_module || accept("\"sdy.mesh\"")) {
    Attributes attributes;
    skip_brackets();
    optional_properties(attributes);
    if (accept("(")) {
      module_body();
      expect(")");
    }
    optional_dictionary(attributes);
    expect(":");
    attribute();
    if (is_module) {
      add_module_attributes(module_, std::move(attributes));
    } else {
      append_to_module_list(module_, kMeshes, std::move(attributes));
    }
  } else {
    expected("a module or a function");
  }
  skip_location();
}

void Parser::module_body() {
  expect("{");
  if (peek() == '^') {
    name('^');
    expect(":");
  }
  while (!accept("}")) module_item();
}

bool Parser::accept_visibility() {
  return accept_word("public") || (!accept_word("private") && !accept_word("nested"));
}

void Parser::pretty_function() {
  const bool is_public = accept_visibility();
  Function function;
  function.name = symbol();
  Parameters parameters;
  expect("(");
  list(")", [&] {
    parameters.push_back(peek() == '%' ? parameter() : Parameter{"", type()});
    optional_dictionary(function.parameter_attributes.emplace_back());
    skip_location();
  });
  std::vector<Type> results;
  if (accept("->")) {
    if (!accept("(")) {
      results.push_back(type());
    } else {
      list(")", [&] {
        results.push_back(type());
        optional_dictionary(function.result_attributes.emplace_back());
      });
    }
  }
  if (accept_word("attributes")) skip_brackets();
  if (peek() != '{' || looking_at("{-#")) return;  // A declaration: calling it is an error.
  function.body = region(std::move(parameters));
  add_function(std::move(function), results, is_public);
}

void Parser::generic_function() {
  Node& node = *module_.new_node(Op::Parameter);
  operand_list(node);
  optional_properties(node.attributes);
  expect("(");
  Scanner ahead = *this;
  const bool is_declaration = ahead.accept("{") && ahead.accept("}");
  if (is_declaration) {
    skip_brackets();
  } else {
    node.regions.push_back(region());
  }
  expect(")");
  optional_dictionary(node.attributes);
  expect(":");
  function_type(node);
  if (is_declaration) return;
  const Attribute* signature = node.attributes.find("function_type");
  const Type* type = signature != nullptr ? signature->as<Type>() : nullptr;
  if (type == nullptr || !type->tuple || type->tuple->size() != 2 || !type->tuple->back().tuple) {
    fail(ErrorKind::Invalid, "a function needs a function_type");
  }
  add_function(function_from(node), *type->tuple->back().tuple, is_public(node));
}

void Parser::add_function(Function function, const std::vector<Type>& results, bool is_public) {
  if (types_of(function.body.results) != results) {
    fail(ErrorKind::Invalid, "@{} is declared to return {}, but returns {}", function.name, to_string(results),
         to_string(types_of(function.body.results)));
  }
  function.result_attributes.resize(results.size());
  canter::add_function(module_, std::move(function), is_public);
}

Parser::Parameter Parser::parameter() {
  const std::string_view own_name = name('%');
  expect(":");
  return {own_name, type()};
}

Parser::Parameters Parser::parameter_list() {
  Parameters parameters;
  expect("(");
  list(")", [&] {
    parameters.push_back(parameter());
    skip_location();
  });
  return parameters;
}

Region Parser::region(Parameters parameters) {
  const Nesting nesting(depth_);
  const size_t outer_names = names_.size();
  expect("{");
  if (peek() == '^') {
    name('^');
    if (peek() == '(') parameters = parameter_list();
    expect(":");
  }
  Region result;
  for (Parameter& parameter : parameters) {
    define(parameter.name, {Builder(module_, result).parameter(std::move(parameter.type))});
  }
  for (bool returned = false; !returned;) {
    if (peek() == '}') fail(ErrorKind::Invalid, "a region must end in a return");
    op(result, returned);
  }
  expect("}");
  for (; names_.size() > outer_names; names_.pop_back()) values_.erase(names_.back());
  return result;
}

void Parser::define(std::string_view name, Values values) {
  if (!values_.emplace(name, std::move(values)).second) fail(ErrorKind::Invalid, "%{} is defined twice", name);
  names_.push_back(name);
}

Value Parser::operand() {
  const Scanner start = *this;
  const std::string_view used = name('%');
  const int64_t index = accept("#") ? decimal() : 0;
  const auto found = values_.find(used);
  if (found == values_.end() || index >= std::ssize(found->second)) {
    static_cast<Scanner&>(*this) = start;
    fail(ErrorKind::Invalid, "%{}{} is not defined here", used, index > 0 ? fmt::format("#{}", index) : "");
  }
  return found->second[index];
}

void Parser::operand_list(Node& node) {
  expect("(");
  list(")", [&] { node.operands.push_back(operand()); });
}

void Parser::region_list(Node& node) {
  expect("(");
  list(")", [&] { node.regions.push_back(region()); });
}

void Parser::op(Region& region, bool& returned) {
  Node& node = *module_.new_node(Op::Parameter);
  node.location = module_.new_location(here());
  ResultNames results;
  if (peek() == '%') {
    list("=", [&] {
      const std::string_view result = name('%');
      results.emplace_back(result, accept(":") ? std::min(decimal(), kMaxMembers) : 1);
    });
  }
  const Scanner start = *this;
  const bool generic = peek() == '"';
  const std::string_view op_name = generic ? raw_string() : word();
  if (is_shape_op(op_name) || op_name == kAssuming) {
    define_results(node, results, shape_op(region, op_name, generic, node.location));
    skip_location();
    return;
  }
  returned = is_return(op_name);
  if (!returned) {
    const std::optional<Op> op = resolve_op(op_name, node.attributes);
    if (!op) {
      static_cast<Scanner&>(*this) = start;
      fail(ErrorKind::Unsupported, "{}: Canter does not know this op", op_name);
    }
    node.op = *op;
  }
  if (generic) {
    generic_op(node);
  } else if (returned) {
    pretty_return(node);
  } else if (op_name.starts_with("ml_program.")) {
    pretty_global_use(node);
  } else {
    pretty_op(node);
  }
  if (const std::optional<size_t> source = skip_location()) source_locations_.emplace_back(&node, *source);
  if (returned) {
    region.results = std::move(node.operands);
    return;
  }
  define_results(node, results, node.results());
  normalize_attributes(node);
  region.nodes.push_back(&node);
}

void Parser::define_results(const Node& node, const ResultNames& names, const Values& results) {
  int64_t named = 0;
  for (const auto& [name, count] : names) named += count;
  if (named != 0 && named != std::ssize(results)) {
    fail(ErrorKind::Invalid, "{}: the op has {} results, but {} are named", to_string(node.location), results.size(),
         named);
  }
  auto next = results.begin();
  for (const auto& [name, count] : names) {
    define(name, {next, next + count});
    next += count;
  }
}

void Parser::optional_properties(Attributes& into) {
  if (!accept("<")) return;
  dictionary(into);
  expect(">");
}

void Parser::generic_op(Node& node) {
  operand_list(node);
  optional_properties(node.attributes);
  if (peek() == '(') region_list(node);
  optional_dictionary(node.attributes);
  expect(":");
  function_type(node);
}

void Parser::function_type(Node& node) {
  if (peek() != '(') expected("'('");
  check_operand_types(node, type_list());
  expect("->");
  node.types = type_list();
}

void Parser::check_operand_types(const Node& node, const std::vector<Type>& declared) {
  if (std::ranges::equal(node.operands, declared, {}, &Value::type)) return;
  const std::string message = fmt::format("the operands are {}, but are written as {}",
                                          to_string(types_of(node.operands)), to_string(declared));
  if (node.op == Op::Parameter) fail(ErrorKind::Invalid, "{}", message);
  fail_at(node, ErrorKind::Invalid, message);
}

}  // namespace text

Module read_text(std::string_view data, std::string_view file_name) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (data.starts_with(kByteOrderMark)) data.remove_prefix(kByteOrderMark.size());
  if (data.starts_with("\xFF\xFE") || data.starts_with("\xFE\xFF")) {
    fail(ErrorKind::Invalid, "{}: the text is UTF-16; save it as UTF-8", file_name);
  }
  Module module;
  text::Parser parser(data, file_name, module);
  try {
    parser.read_file();
    verify(module);
    parser.use_source_locations();
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(fmt::format("{}:", file_name))) throw;
    const SourceLocation place = parser.here();
    fail(error.kind(), "{}: {}", to_string(&place), error.what());
  }
  return module;
}

}  // namespace canter
