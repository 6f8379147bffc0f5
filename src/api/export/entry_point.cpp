#include "api/export/entry_point.h"

#include <algorithm>
#include <unordered_set>

#include "api/export/globals.h"
#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/reader/reader.h"

namespace canter::bundler {
namespace {

using bundle::kFromCaller;
using bundle::Port;

constexpr std::string_view kAlias = "tf.aliasing_output";

void remove_parameter(Function& function, size_t index) {
  function.body.parameters.erase(function.body.parameters.begin() + index);
  function.parameter_attributes.erase(function.parameter_attributes.begin() + index);
}

void remove_tokens(Function& function) {
  for (size_t i = function.body.parameters.size(); i-- > 0;) {
    if (function.body.parameters[i].dtype() == DType::Token) build_in(function, i, Op::AfterAll, {});
  }
  for (auto i = std::ssize(function.body.results); i-- > 0;) {
    if (function.body.results[i].dtype() != DType::Token) continue;
    function.body.results.erase(function.body.results.begin() + i);
    function.result_attributes.erase(function.result_attributes.begin() + i);
    for (Attributes& attributes : function.parameter_attributes) {
      if (attributes.find(kAlias) == nullptr || attributes.integer(kAlias) < i) continue;
      attributes.set(kAlias, attributes.integer(kAlias) == i ? -1 : attributes.integer(kAlias) - 1);
    }
  }
}

std::vector<Attribute> read_shapes(std::string_view shapes) try {
  std::vector<Attribute> arguments;
  while (!shapes.empty()) {
    const std::string_view item = shapes.substr(0, shapes.find(','));
    shapes.remove_prefix(std::min(shapes.size(), item.size() + 1));
    const size_t equals = item.find('=');
    const Type type = read_type(fmt::format("tensor<{}>", item.substr(0, equals)));
    if (!type.is_static()) fail(ErrorKind::Invalid, "every size must be given");
    arguments.push_back(equals == std::string::npos ? Attribute(type) : read_elements(item.substr(equals + 1), type));
  }
  return arguments;
} catch (const Error& error) {
  fail(error.kind(), "the shapes must be like 2x3xf32,i64=4: {}", error.what());
}

void check_arguments(const Function& function, const std::vector<Attribute>& arguments, bool are_given) {
  const std::vector<Type> types = types_of(function.body.parameters);
  if (!are_given && !std::ranges::all_of(types, &Type::is_static)) {
    fail(ErrorKind::Invalid, "@{} takes {}: list the sizes to compile it for, as in --shapes {}:2x3xf32", function.name,
         to_string(types), function.name);
  }
  if (!are_given) return;
  const auto fits = [](const Attribute& argument, const Type& type) {
    const Type& given = argument.as<Type>() != nullptr ? *argument.as<Type>() : argument.as<Literal>()->type();
    const auto same = [](int64_t size, int64_t wanted) { return wanted == kDynamic || size == wanted; };
    return given.dtype == type.dtype && std::ranges::equal(given.shape, type.shape, same);
  };
  if (!std::ranges::equal(arguments, types, fits)) {
    fail(ErrorKind::Invalid, "@{} takes {}, which the shapes do not fit", function.name, to_string(types));
  }
}

std::vector<Port> typed_ports(std::vector<Port> ports, const Values& values, const std::vector<int>& globals,
                              const std::vector<bundle::Variable>& variables) {
  expect(ports.empty() || ports.size() == values.size(), "a function has the ports that its exporter lists");
  ports.resize(values.size() - globals.size());
  for (const int global : globals) ports.push_back({.variable = global});
  for (size_t i = 0; i < values.size(); ++i) {
    Port& port = ports[i];
    port.spec = {values[i].dtype(), values[i].shape()};
    if (port.variable == kFromCaller) continue;
    const bundle::Variable& variable = variables.at(port.variable);
    if (port.spec.dtype != variable.spec.dtype || port.spec.shape != variable.spec.shape) {
      fail(ErrorKind::Invalid, "the variable '{}' is {}, but a function has {} for it", variable.name,
           bundle::to_string(variable.spec), bundle::to_string(port.spec));
    }
  }
  return ports;
}

// An exporter passes all of the state to each function.
void drop_unused_variables(Function& function, bundle::Entry& entry) {
  std::unordered_set<const Node*> used;
  const auto note = [&](const Values& values) {
    for (const Value value : values) used.insert(value.node);
  };
  note(function.body.results);
  walk(function.body, [&](const Node& node) {
    note(node.operands);
    for (const Region& region : node.regions) note(region.results);
  });
  for (size_t i = entry.parameters.size(); i-- > 0;) {
    const int variable = entry.parameters[i].variable;
    if (variable == kFromCaller || used.contains(function.body.parameters[i].node)) continue;
    if (std::ranges::count(entry.results, variable, &Port::variable) > 0) continue;
    remove_parameter(function, i);
    entry.parameters.erase(entry.parameters.begin() + i);
  }
}

// A variable is never donated but to its own new value.
void alias_variables(Function& function, const bundle::Entry& entry) {
  for (size_t i = 0; i < entry.parameters.size(); ++i) {
    Attributes& attributes = function.parameter_attributes[i];
    const int variable = entry.parameters[i].variable;
    if (variable != kFromCaller) {
      const auto written = std::ranges::find(entry.results, variable, &Port::variable);
      attributes = {};
      if (written != entry.results.end()) attributes.set(kAlias, int64_t{written - entry.results.begin()});
    } else if (attributes.find(kAlias) != nullptr) {
      const auto result = static_cast<size_t>(attributes.integer(kAlias));
      if (result >= entry.results.size() || entry.results[result].variable != kFromCaller) attributes.erase(kAlias);
    }
  }
}

}  // namespace

void build_in(Function& function, size_t index, Op op, Attributes attributes) {
  Node* node = function.body.parameters[index].node;
  node->op = op;
  node->attributes = std::move(attributes);
  function.body.nodes.insert(function.body.nodes.begin(), node);
  remove_parameter(function, index);
}

bundle::Entry make_entry_point(Module& module, const EntryRequest& request,
                               const std::vector<bundle::Variable>& variables) {
  inline_calls(module, request.function);
  flatten_tuples(module);
  Function& function = module.functions[0];
  remove_tokens(function);
  const std::vector<Attribute> arguments = read_shapes(request.shapes.value_or(""));
  check_arguments(function, arguments, request.shapes.has_value());
  refine_shapes(module, arguments);
  for (size_t i = arguments.size(); i-- > 0;) {
    if (arguments[i].as<Literal>() != nullptr) build_in(function, i, Op::Constant, {{"value", arguments[i]}});
  }
  const GlobalPorts globals = pass_globals(module);
  bundle::Entry entry = {
      .name = request.name,
      .parameters = typed_ports(request.parameters, function.body.parameters, globals.parameters, variables),
      .results = typed_ports(request.results, function.body.results, globals.results, variables),
      .structure = request.structure};
  drop_unused_variables(function, entry);
  alias_variables(function, entry);
  return entry;
}

}  // namespace canter::bundler
