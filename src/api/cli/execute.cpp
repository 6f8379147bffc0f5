#include "api/cli/execute.h"

#include <algorithm>

#include "api/probe/probe.h"
#include "api/probe/stopwatch.h"
#include "compiler/graph/eval/evaluator.h"
#include "compiler/graph/legalize/pipeline.h"
#include "compiler/graph/reader/common.h"
#include "runtime/device/transfer.h"
#include "runtime/routines/registry.h"

namespace canter::cli {
namespace {

TensorSpec spec_of(const Type& type) { return {type.dtype, type.shape}; }

Allocation to_buffer(const Literal& value) {
  const TensorSpec spec = spec_of(value.type());
  Allocation buffer(buffer_bytes(spec));
  if (value.type().bytes() > 0)
    copy_from_host(spec, value.bytes().data(), Ints(value.is_splat() ? spec.shape.size() : 0, 0), buffer.data());
  return buffer;
}

Literal from_buffer(const Allocation& buffer, const Type& type) {
  if (type.bytes() == 0) return {type, {}};
  std::string host(type.bytes(), '\0');
  copy_to_host(spec_of(type), buffer.data(), host.data());
  return literal_from_raw(type, host);
}

std::vector<void*> addresses(const std::vector<Allocation>& buffers) {
  std::vector<void*> result;
  for (const Allocation& buffer : buffers) result.push_back(buffer.data());
  return result;
}

// The evaluator leaves sorting, transforms and factorisations to the same routines as compiled code.
std::vector<Literal> call_routine(const Node& node, const std::vector<Literal>& operands) {
  RoutineStep step;
  step.name = node.attributes.text("call_target_name");
  step.config = node.attributes.text("config");
  step.inputs = operands.size();
  std::vector<Allocation> buffers;
  for (const Literal& operand : operands) {
    step.specs.push_back(spec_of(operand.type()));
    buffers.push_back(to_buffer(operand));
  }
  const Attribute* aliases = node.attributes.find("output_aliases");
  for (size_t i = 0; i < node.types.size(); ++i) {
    step.specs.push_back(spec_of(node.types[i]));
    const int64_t alias = aliases != nullptr ? aliases->as<Ints>()->at(i) : -1;
    buffers.push_back(alias >= 0 ? to_buffer(operands[alias]) : Allocation(buffer_bytes(step.specs.back())));
  }
  const Routine routine = resolve_routine({.action = step, .source = to_string(node.location)}, prepare_routine);
  routine(addresses(buffers).data());
  std::vector<Literal> results;
  for (size_t i = 0; i < node.types.size(); ++i)
    results.push_back(from_buffer(buffers[operands.size() + i], node.types[i]));
  return results;
}

std::vector<Literal> evaluate_call(Invocation invocation) {
  const std::vector<Type> result_types = types_of(invocation.function().body.results);
  Dump dump(invocation.module.name, options_from_environment().stages);
  lower_to_core(invocation.module, std::string(invocation.function().name), {}, dump);
  const Function& function = invocation.function();
  for (size_t i = 0; i < invocation.arguments.size(); ++i) {
    invocation.arguments[i] = invocation.arguments[i].dense().with_type(function.body.parameters[i].type());
  }
  std::vector<Literal> results = evaluate(function, invocation.arguments, call_routine);
  for (size_t i = 0; i < results.size(); ++i) results[i] = results[i].dense().with_type(result_types[i]);
  return results;
}

}  // namespace

CompileOptions options_for(runtime::Device& device) {
  CompileOptions options = options_from_environment();
  options.gpu = checked_features(device);
  if (!options.gpu) options.cpu = checked_cpu(options.cpu);
  options.stopwatch = stopwatch_if_tuning(device);
  return options;
}

Program compile_function(Module module, CompileOptions options) {
  options.entry = module.functions[0].name;
  return canter::compile(std::move(module), options);
}

CompiledCall::CompiledCall(Invocation invocation, runtime::Device& device) {
  std::vector<Type> types = types_of(invocation.function().body.results);
  executable_ = device.load(compile_function(std::move(invocation.module), options_for(device)), prepare_routine, {});
  allocate(invocation.arguments, std::move(types));
  if (device.info().shares_host_memory) return;
  for (const Allocation& buffer : buffers()) {
    const bool is_argument = mirrors_.size() < invocation.arguments.size();
    mirrors_.push_back(device.allocate(buffer.size()));
    if (is_argument) device.upload(mirrors_.back()->handle(), buffer.data(), buffer.size());
  }
}

void CompiledCall::run(StepObserver* observer) {
  std::vector<runtime::Handle> handles = addresses(buffers());
  std::ranges::transform(mirrors_, handles.begin(), &runtime::Buffer::handle);
  executable_->run(handles, observer);
  for (size_t i = handles.size() - result_types().size(); i < mirrors_.size(); ++i)
    executable_->device().download(handles[i], buffers()[i].data(), buffers()[i].size());
}

void Call::allocate(const std::vector<Literal>& arguments, std::vector<Type> result_types) {
  result_types_ = std::move(result_types);
  for (const Literal& argument : arguments) buffers_.push_back(to_buffer(argument));
  for (const Type& type : result_types_) buffers_.emplace_back(buffer_bytes(spec_of(type)));
}

std::vector<Literal> Call::results() const {
  std::vector<Literal> values;
  const size_t first = buffers_.size() - result_types_.size();
  for (size_t i = 0; i < result_types_.size(); ++i)
    values.push_back(from_buffer(buffers_[first + i], result_types_[i]));
  return values;
}

std::vector<Literal> execute(Invocation invocation, bool use_evaluator, runtime::Device& device) {
  if (use_evaluator) return evaluate_call(std::move(invocation));
  CompiledCall call(std::move(invocation), device);
  call.run(trace_observer());
  return call.results();
}

}  // namespace canter::cli
