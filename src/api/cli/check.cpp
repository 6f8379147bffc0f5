#include <algorithm>
#include <cstdio>

#include "api/cli/commands.h"
#include "api/cli/execute.h"
#include "api/cli/expectation.h"
#include "api/cli/parallel.h"
#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/reader/bytecode/bytecode.h"
#include "compiler/graph/reader/reader.h"
#include "support/reproducer.h"

namespace canter::cli {
namespace {

// The programs between "// -----" lines. Blank lines stand for what precedes each, so that places stay right.
std::vector<Source> split_cases(const Source& file) {
  const std::string_view marker = file.data.find('\n') != std::string::npos ? "\n// -----" : "\r// -----";
  if (is_bytecode(file.data)) return {file};
  std::vector<Source> cases;
  size_t lines = 0;
  for (size_t start = 0; start < file.data.size();) {
    const size_t end = std::min(file.data.find(marker, start + 1), file.data.size());
    const std::string_view text = std::string_view(file.data).substr(start, end - start);
    const bool has_code = text.find("func") != std::string_view::npos || (start == 0 && end == file.data.size());
    if (has_code) cases.push_back({file.name, std::string(lines, '\n').append(text)});
    lines += std::ranges::count(text, '\n');
    start = end;
  }
  return cases.empty() ? std::vector{file} : cases;
}

struct Check {
  Node node;
  SourceLocation place;                        // The module, which owns the node's own, is gone once it has run.
  std::vector<std::optional<Literal>> values;  // Each is empty if the program computes it.
};

// Takes the checks out of the function, and has it return the values that they compare.
std::vector<Check> take_checks(Invocation& invocation) {
  Region& body = invocation.function().body;
  const std::vector<Node*> outermost = body.nodes;
  std::vector<Check> checks;
  Values compared;
  rewrite(invocation.module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    if (!is_check(node)) return std::nullopt;
    if (std::ranges::find(outermost, &node) == outermost.end()) {
      fail_at(node, ErrorKind::Unsupported, "a check cannot be inside a loop or a branch");
    }
    Check& check = checks.emplace_back(Check{node, node.location != nullptr ? *node.location : SourceLocation(), {}});
    for (Value operand : node.operands) {
      const Literal* constant = constant_of(operand);
      check.values.push_back(constant != nullptr ? std::optional(*constant) : std::nullopt);
      if (constant == nullptr) compared.push_back(operand);
    }
    if (node.attributes.find("value") != nullptr) check.values.emplace_back(node.attributes.literal("value"));
    if (check.values.size() != 2)
      fail_at(node, ErrorKind::Unsupported, node.attributes.text("call_target_name") + " does not compare two values");
    Values passed;
    for (const Type& type : node.types) passed.push_back(builder.splat(type, 1));
    return passed;
  });
  if (checks.empty()) return checks;
  body.results = compared;
  invocation.function().result_attributes.assign(compared.size(), {});
  remove_dead_nodes(invocation.module);
  return checks;
}

// Turns the function's constants into arguments, so that nothing is folded while compiling.
void pass_constants_as_arguments(Invocation& invocation) {
  Function& function = invocation.function();
  std::erase_if(function.body.nodes, [&](Node* node) {
    if (node->op != Op::Constant) return false;
    invocation.arguments.push_back(node->attributes.literal("value"));
    node->op = Op::Parameter;
    node->attributes = {};
    function.body.parameters.push_back(node->result());
    return true;
  });
  function.parameter_attributes.resize(function.body.parameters.size());
}

// Main, or without one, every function that takes no arguments.
std::vector<std::string> entry_points(const Source& source) {
  Module module = read_module(source.data, source.name);
  std::vector<std::string> names;
  for (const Function& function : module.functions) {
    if (function.body.parameters.empty()) names.push_back(function.name);
  }
  if (names.empty() || module.find_function("main") != nullptr) return {""};
  return names;
}

void check_function(const Source& source, const std::string& name, bool use_evaluator, runtime::Device& device) {
  Invocation invocation = bind_inputs(read_function(source, name), {});
  if (device.info().shares_host_memory && !use_evaluator) run_parallel_ops(invocation.module, source);
  std::vector<Check> checks = take_checks(invocation);
  if (checks.empty())
    std::printf("note: %s: @%s checks nothing, so it only has to run\n", source.name.c_str(),
                invocation.function().name.c_str());
  pass_constants_as_arguments(invocation);
  const std::vector<Literal> results = execute(std::move(invocation), use_evaluator, device);
  auto next = results.begin();
  for (Check& check : checks) {
    for (std::optional<Literal>& value : check.values) {
      if (!value) value = *next++;
    }
    check.node.location = &check.place;
    require_match(check.node, *check.values[0], *check.values[1]);
  }
}

}  // namespace

int check(const CheckOptions& options) {
  runtime::Device& device = runtime::open_device(options.device);
  int passed = 0;
  int failed = 0;
  const auto attempt = [&](const std::string& where, const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& error) {
      const std::string message = explain(error);
      const bool names_file = message.starts_with(where.substr(0, where.rfind(':')));
      std::printf("FAIL %s%s\n", names_file ? "" : (where + ": ").c_str(), message.c_str());
      std::fflush(stdout);
      ++failed;
    }
  };
  for (const std::string& path : options.files) {
    std::vector<Source> cases;
    attempt(path, [&] { cases = split_cases(read_source(path)); });
    for (const Source& source : cases) {
      const size_t line = std::min(source.data.find_first_not_of('\n'), source.data.size()) + 1;
      attempt(fmt::format("{}:{}", source.name, line), [&] {
        with_reproducer(source.data, [&] {
          for (const std::string& name : entry_points(source)) check_function(source, name, options.evaluator, device);
        });
        ++passed;
      });
    }
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed == 0 ? 0 : 1;
}

}  // namespace canter::cli
