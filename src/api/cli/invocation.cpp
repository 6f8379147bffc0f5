#include "api/cli/invocation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "api/export/globals.h"
#include "compiler/graph/ir/verify/rules.h"
#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/reader/npy.h"
#include "compiler/graph/reader/reader.h"
#include "runtime/model/bundle.h"
#include "runtime/model/container.h"
#include "support/file.h"

namespace canter::cli {
namespace {

// Floats in [-1, 1) and integers in [0, 8), the same for each seed on every machine.
Literal random_literal(const Type& type, size_t seed) {
  std::mt19937_64 random(seed);
  const DType part = part_type(type.dtype);
  std::vector<std::byte> bytes;
  bytes.reserve(type.bytes());
  while (std::ssize(bytes) < type.bytes()) {
    const uint64_t bits = random();
    append_element(
        bytes, part,
        is_float(part) ? encode_float(part, std::ldexp(static_cast<double>(bits >> 11), -52) - 1) : bits >> 61);
  }
  return {type, std::move(bytes)};
}

// "2x3xf32=1", "2x3xf32=1,2,3,4,5,6" or "2x3xf32=random".
Literal made_input(std::string_view description, size_t index) {
  const size_t equals = description.find('=');
  const Type type = read_type(fmt::format("tensor<{}>", description.substr(0, equals)));
  if (!type.is_static()) fail(ErrorKind::Invalid, "every size must be given");
  const std::string_view values = description.substr(equals + 1);
  return values == "random" ? random_literal(type, index) : read_elements(values, type);
}

Literal read_input(const std::string& input, const Type& wanted, size_t index) {
  const bool is_made = input.find('=') != std::string::npos && !input.ends_with(".npy");
  const std::string data = is_made ? "" : read_source(input).data;
  try {
    Literal value = is_made ? made_input(input, index) : read_npy(data, wanted.dtype);
    if (value.type().dtype != wanted.dtype || !rules::compatible(value.type().shape, wanted.shape)) {
      fail(ErrorKind::Invalid, "argument {} must be a {}, found {}", index, to_string(wanted), to_string(value.type()));
    }
    return value;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", input, error.what());
  }
}

std::string default_function(Module& module) {
  if (module.functions.size() == 1) return module.functions[0].name;
  const std::vector<std::string> names = public_functions(module);
  if (names.empty() || module.find_function("main") != nullptr) return "main";
  if (names.size() == 1) return names[0];
  fail(ErrorKind::Invalid, "the program has no function @main; choose one of @{} with --function",
       fmt::join(names, " @"));
}

}  // namespace

Source read_source(const std::string& path) {
  Source source = path == "-" ? Source{"<stdin>", read_standard_input()} : Source{path, read_file(path)};
  if (source.data.starts_with(bundle::kMagic)) {
    fail(ErrorKind::Invalid, "{}: it is compiled already; give its path to run, profile or inspect", source.name);
  }
  return source;
}

Module read_function(const Source& source, const std::string& name) {
  Module module = read_module(source.data, source.name);
  inline_calls(module, name.empty() ? default_function(module) : name);
  bundler::build_in_globals(module);
  return module;
}

std::vector<Literal> read_inputs(std::string_view function, const std::vector<Type>& wanted,
                                 const std::vector<std::string>& inputs) {
  if (wanted.size() != inputs.size()) {
    fail(ErrorKind::Invalid, "@{} takes {}, so it needs {} --input, found {}", function, to_string(wanted),
         wanted.size(), inputs.size());
  }
  std::vector<Literal> values;
  for (size_t i = 0; i < inputs.size(); ++i) values.push_back(read_input(inputs[i], wanted[i], i));
  return values;
}

std::vector<std::string> random_inputs(const std::vector<Type>& types) {
  std::vector<std::string> inputs;
  for (const Type& type : types) {
    if (type.dtype == DType::Token) continue;
    if (!type.is_static()) fail(ErrorKind::Invalid, "a {} needs an --input to give its sizes", to_string(type));
    inputs.push_back(bundle::to_string({type.dtype, type.shape}) + "=random");
  }
  return inputs;
}

Invocation bind_inputs(Module module, const std::vector<std::string>& inputs) {
  Invocation invocation{std::move(module), {}};
  const Function& function = invocation.function();
  flatten_tuples(invocation.module);
  std::vector<Type> wanted = types_of(function.body.parameters);
  std::erase_if(wanted, [](const Type& type) { return type.dtype == DType::Token; });
  const std::vector<Literal> values = read_inputs(function.name, wanted, inputs);
  size_t next = 0;
  for (Value parameter : function.body.parameters) {
    if (parameter.dtype() == DType::Token) {
      invocation.arguments.emplace_back(parameter.type(), std::vector<std::byte>());
    } else {
      invocation.arguments.push_back(values[next++]);
    }
  }
  refine_shapes(invocation.module, {invocation.arguments.begin(), invocation.arguments.end()});
  return invocation;
}

}  // namespace canter::cli
