#include "api/cli/parallel.h"

#include <deque>

#include "abi/device_routines.h"
#include "api/cli/execute.h"
#include "compiler/graph/legalize/passes.h"
#include "compiler/graph/spmd/partition.h"
#include "runtime/collectives/launch.h"

namespace canter::cli {
namespace {

using List = std::vector<Attribute>;

const List& list_in(const Node& node, const Attribute* attribute) {
  if (attribute == nullptr || attribute->as<List>() == nullptr || attribute->as<List>()->empty()) {
    fail_at(node, ErrorKind::Invalid, "programs must be a matrix of functions, and infeed a list of them");
  }
  return *attribute->as<List>();
}

Module function_named(const Node& node, const Attribute& name, const Source& source) {
  if (name.as<std::string>() == nullptr) fail_at(node, ErrorKind::Invalid, to_string(name) + " is not a function");
  return read_function(source, *name.as<std::string>());
}

// Takes the function's arguments from the node's operands, starting at `next`.
Invocation invocation_of(Module module, const Node& node, size_t& next) {
  Invocation invocation{std::move(module), {}};
  for (const Value parameter : invocation.function().body.parameters) {
    if (next == node.operands.size() || node.operands[next].type() != parameter.type()) {
      fail_at(node, ErrorKind::Invalid, "its operands are not the parameters of its programs");
    }
    const Literal* constant = constant_of(node.operands[next++]);
    if (constant == nullptr && parameter.dtype() != DType::Token) {
      fail_at(node, ErrorKind::Unsupported, "its operands must be constants");
    }
    invocation.arguments.push_back(constant != nullptr ? *constant : Literal(parameter.type(), {}));
  }
  return invocation;
}

void fill_infeed(Launch& launch, const Node& node, const Source& source) {
  const Attribute* names = node.attributes.find("infeed");
  for (const Attribute& name : names != nullptr ? list_in(node, names) : List()) {
    for (const Literal& value :
         execute(bind_inputs(function_named(node, name, source), {}), false, runtime::cpu_device())) {
      launch.enqueue({routine_name::kInfeedChannel}, value.dense().bytes());
    }
  }
}

Values run_programs(Builder& builder, const Node& node, const Source& source) {
  const List& replicas = list_in(node, node.attributes.find("programs"));
  const spmd::Grid grid = {std::ssize(replicas), std::ssize(list_in(node, replicas.data()))};
  std::deque<CompiledCall> calls;
  size_t next = 0;
  for (const Attribute& row : replicas) {
    if (std::ssize(list_in(node, &row)) != grid.partitions)
      fail_at(node, ErrorKind::Invalid, "its rows differ in length");
    for (const Attribute& name : list_in(node, &row)) {
      Invocation invocation = invocation_of(function_named(node, name, source), node, next);
      spmd::partition(invocation.module, invocation.function().name, grid);
      calls.emplace_back(std::move(invocation), runtime::cpu_device());
    }
  }
  Launch launch(std::vector<int>(calls.size()), 0, nullptr);
  fill_infeed(launch, node, source);
  launch.run([&](int device) { calls[device].run(trace_observer()); });

  Values results;
  for (const CompiledCall& call : calls) {
    for (const Literal& value : call.results()) {
      results.push_back(value.type().dtype == DType::Token ? builder.op(Op::AfterAll, {}, value.type())
                                                           : builder.constant(value));
    }
  }
  if (types_of(results) != node.types) fail_at(node, ErrorKind::Invalid, "its results are not those of its programs");
  return results;
}

}  // namespace

void run_parallel_ops(Module& module, const Source& source) {
  rewrite(module, [&](Builder& builder, Node& node) -> std::optional<Values> {
    const bool is_one =
        node.op == Op::CustomCall && node.attributes.text("call_target_name") == "interpreter.run_parallel";
    return is_one ? std::optional(run_programs(builder, node, source)) : std::nullopt;
  });
}

}  // namespace canter::cli
