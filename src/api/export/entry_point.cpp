#include "api/export/entry_point.h"

#include <algorithm>
#include <unordered_set>

#include "api/export/globals.h"
#include "api/export/lengths.h"
#include "compiler/graph/legalize/passes.h"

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

void check_arguments(const Function& function, const std::vector<Attribute>& arguments, bool are_given) {
  const std::vector<Type> types = types_of(function.body.parameters);
  if (!are_given && !std::ranges::all_of(types, &Type::is_static)) {
    fail(ErrorKind::Invalid,
         "@{0} takes {1}: list the sizes to compile it for, as in --shapes {2}:2x3xf32, or their "
         "ranges, as in --shapes '{2}:[n=1..512]x3xf32'",
         function.name, to_string(types), function.name);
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

std::vector<Port> typed_ports(std::vector<Port> ports, const std::vector<Port>& padded, const Values& values,
                              const std::vector<int>& globals, const std::vector<bundle::Variable>& variables) {
  expect(ports.empty() || ports.size() == values.size(), "a function has the ports that its exporter lists");
  ports.resize(values.size() - globals.size());
  for (const int global : globals) ports.push_back({.variable = global});
  for (size_t i = 0; i < values.size(); ++i) {
    Port& port = ports[i];
    port.spec = {values[i].dtype(), values[i].shape()};
    if (port.variable == kFromCaller) {
      if (i < padded.size())
        port = {port.name, port.spec, kFromCaller, padded[i].sizes, padded[i].factors, padded[i].extents};
      continue;
    }
    const bundle::Variable& variable = variables.at(port.variable);
    const auto is_fixed = [](const std::string& size) {
      return size.find_first_not_of("0123456789") == std::string::npos;
    };
    if (i < padded.size() && !std::ranges::all_of(padded[i].sizes, is_fixed)) {
      fail(ErrorKind::Invalid, "a function gives the variable '{}' a size that varies", variable.name);
    }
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

// A constant variable is frozen, and a mutable one is never donated but to its own new value.
void mark_variables(Function& function, const bundle::Entry& entry, const std::vector<bundle::Variable>& variables) {
  for (size_t i = 0; i < entry.parameters.size(); ++i) {
    Attributes& attributes = function.parameter_attributes[i];
    const int variable = entry.parameters[i].variable;
    if (variable != kFromCaller) {
      const auto written = std::ranges::find(entry.results, variable, &Port::variable);
      attributes = {};
      if (!variables[variable].is_mutable) attributes.set(kFrozen, true);
      if (written != entry.results.end()) attributes.set(kAlias, int64_t{written - entry.results.begin()});
    } else if (attributes.find(kAlias) != nullptr) {
      const auto result = static_cast<size_t>(attributes.integer(kAlias));
      if (result >= entry.results.size() || entry.results[result].variable != kFromCaller) attributes.erase(kAlias);
    }
  }
}

bundle::Entry name_ports(Module& module, const EntryRequest& request, const std::vector<bundle::Variable>& variables,
                         const PaddedSignature& padded) {
  Function& function = module.functions[0];
  const GlobalPorts globals = pass_globals(module);
  bundle::Entry entry = {
      .name = request.name,
      .parameters =
          typed_ports(request.parameters, padded.parameters, function.body.parameters, globals.parameters, variables),
      .results = typed_ports(request.results, padded.results, function.body.results, globals.results, variables),
      .structure = request.structure};
  drop_unused_variables(function, entry);
  mark_variables(function, entry, variables);
  return entry;
}

}  // namespace

void build_in(Function& function, size_t index, Op op, Attributes attributes) {
  Node* node = function.body.parameters[index].node;
  node->op = op;
  node->attributes = std::move(attributes);
  function.body.nodes.insert(function.body.nodes.begin(), node);
  remove_parameter(function, index);
}

bundle::Entry make_entry_point(Module& module, const EntryRequest& request, const Bucket& bucket,
                               const std::vector<bundle::Variable>& variables) {
  inline_calls(module, request.function);
  flatten_tuples(module);
  Function& function = module.functions[0];
  remove_tokens(function);
  Shapes shapes = read_shapes(request.shapes.value_or(""));
  const std::vector<Attribute>& arguments = shapes.arguments;
  check_arguments(function, arguments, request.shapes.has_value());
  if (shapes.symbols.empty()) refine_shapes(module, arguments);
  for (size_t i = arguments.size(); i-- > 0;) {
    const Literal* value = arguments[i].as<Literal>();
    function.body.parameters[i].node->types[0].shape =
        (value != nullptr ? value->type() : *arguments[i].as<Type>()).shape;
    if (value == nullptr) continue;
    build_in(function, i, Op::Constant, {{"value", arguments[i]}});
    shapes.formulas.erase(shapes.formulas.begin() + i);
  }
  if (shapes.symbols.empty()) return name_ports(module, request, variables, {});

  // The table of lengths is no port, and goes after the variables.
  const PaddedSignature padded = pad_function(module, shapes.formulas, shapes.symbols, bucket);
  const Value table = function.body.parameters.back();
  const Attributes table_attributes = function.parameter_attributes.back();
  remove_parameter(function, function.body.parameters.size() - 1);
  bundle::Entry entry = name_ports(module, request, variables, padded);
  entry.lengths = padded.lengths;
  function.body.parameters.push_back(table);
  function.parameter_attributes.push_back(table_attributes);
  return entry;
}

}  // namespace canter::bundler
