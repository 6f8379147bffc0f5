#include "runtime/model/model.h"

#include <algorithm>

#include "runtime/model/tensor.h"
#include "support/error.h"

namespace canter::bundle {
namespace {

runtime::ExternalConstants bytes_of(const std::vector<Blob>& blobs) {
  runtime::ExternalConstants all;
  for (const Blob& blob : blobs) all.push_back(blob.bytes);
  return all;
}

Program with_signature(Program program, const Entry& entry) {
  program.name = entry.name;
  program.parameters = entry.parameters_of_code();
  program.results.clear();
  for (const Port& port : entry.results) program.results.push_back(port.spec);
  program.result_aliases = entry.result_aliases;
  return program;
}

std::shared_ptr<void> initial_memory(const Variable& variable, runtime::Device& device) {
  const size_t bytes = buffer_bytes(variable.spec);
  const Blob* initial = variable.initial ? &*variable.initial : nullptr;
  if (!device.info().shares_host_memory) {
    const std::shared_ptr<runtime::Buffer> buffer = device.allocate(bytes);
    device.upload(buffer->handle(), initial != nullptr ? initial->bytes.data() : private_memory(nullptr, bytes).get(),
                  bytes);
    return {buffer, buffer->handle()};
  }
  if (variable.is_mutable || initial == nullptr) return private_memory(initial, bytes);
  return {initial->owner, const_cast<std::byte*>(initial->bytes.data())};
}

bool takes(const Function& function, std::span<const canter_tensor> arguments) {
  if (function.sizing() == nullptr) {
    return std::ranges::equal(arguments, std::span(function.parameters, function.parameter_count), same_type);
  }
  try {
    function.choose(arguments, false);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Function::Function(Entry entry, Code code, const std::vector<Variable>& variables, const RoutineResolver& resolver,
                   runtime::Device& device)
    : canter_function{},
      entry_(std::move(entry)),
      constants_(std::move(code.constants)),
      executable_(device.load(with_signature(schema::to_program(std::move(code.program)), entry_), resolver,
                              bytes_of(constants_))),
      sizing_(entry_.lengths ? std::make_unique<const Sizing>(entry_) : nullptr),
      signature_(to_string(entry_)) {
  add_ports(entry_.parameters, 0, variables, Access::Reads);
  parameter_count = slots_.size();
  add_ports(entry_.results, entry_.parameters.size(), variables, Access::Writes);
  result_count = slots_.size() - parameter_count;
  const auto arguments = std::span(slots_).first(parameter_count);
  for (const Slot& slot : std::span(slots_).last(result_count)) {
    const int alias = entry_.result_aliases[slot.port - entry_.parameters.size()];
    const auto found = std::ranges::lower_bound(arguments, static_cast<size_t>(alias), {}, &Slot::port);
    aliases_.push_back(alias < 0 ? -1 : static_cast<int32_t>(found - arguments.begin()));
  }
  name = entry_.name.c_str();
  parameters = tensors_.data();
  parameter_names = names_.data();
  results = tensors_.data() + parameter_count;
  result_aliases = aliases_.data();
  structure = entry_.structure.c_str();
  signature = signature_.c_str();
}

void Function::add_ports(const std::vector<Port>& ports, size_t first, const std::vector<Variable>& variables,
                         Access access) {
  for (size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    if (port.variable != kFromCaller) {
      if (variables[port.variable].is_mutable) access_ = access;
      continue;
    }
    TensorSpec& spec = specs_.emplace_back(port.spec);
    for (size_t axis = 0; axis < spec.shape.size(); ++axis)
      spec.shape[axis] = port.varies(axis) ? -1 : spec.shape[axis];
    tensors_.push_back(tensor_of(spec));
    names_.push_back(port.name.c_str());
    slots_.push_back({first + i, buffer_bytes(port.spec), byte_width(part_type(port.spec.dtype)) - uintptr_t{1}});
  }
}

void Function::add_bucket(std::unique_ptr<Function> bucket) {
  if (bucket->parameter_count != parameter_count || bucket->result_count != result_count) {
    fail(ErrorKind::Invalid, "a bucket does not match its function");
  }
  later_buckets_.push_back(std::move(bucket));
}

Ints Function::Choice::shape(size_t slot) const {
  return bucket->sizing_ ? bucket->sizing_->shape(bucket->slots_[slot].port, lengths) : bucket->specs_[slot].shape;
}

Function::Choice Function::choose(std::span<const canter_tensor> arguments, bool need_data) const {
  check_count(arguments.size(), false);
  if (!sizing_) {
    check({this}, arguments, false, need_data);
    return {this};
  }
  Choice choice = {this, sizing_->solve(arguments)};
  sizing_->check_ranges(choice.lengths);
  check(choice, arguments, false, need_data);
  return choose(std::move(choice.lengths));
}

Function::Choice Function::choose(Ints lengths) const {
  if (!sizing_) return {this};
  sizing_->check_ranges(lengths);
  const Function* bucket = this;
  for (auto next = later_buckets_.begin(); !bucket->sizing_->serves(lengths); bucket = next++->get()) {
    if (next != later_buckets_.end()) continue;
    fail(ErrorKind::Invalid, "{} cannot run with {}: its ops' sizes would not fit together", name,
         sizing_->describe(lengths));
  }
  bucket->sizing_->check_requirements(lengths);
  return {bucket, std::move(lengths)};
}

void Function::check_count(size_t given, bool are_results) const {
  const size_t count = are_results ? result_count : parameter_count;
  if (given == count) return;
  fail(ErrorKind::Invalid, "{} needs {} {}{}, but was given {}", signature_, count, are_results ? "result" : "argument",
       count == 1 ? "" : "s", given);
}

void Function::check(const Choice& choice, std::span<const canter_tensor> given, bool are_results,
                     bool need_data) const {
  check_count(given.size(), are_results);
  for (size_t i = 0, slot = are_results ? parameter_count : 0; i < given.size(); ++i, ++slot) {
    canter_tensor wanted = tensors_[slot];
    const Ints shape = sizing_ ? choice.shape(slot) : Ints();
    if (sizing_) wanted.shape = shape.data();
    const bool is_empty = sizing_ ? std::ranges::count(shape, 0) > 0 : slots_[slot].bytes == 0;
    if ((!need_data || given[i].data != nullptr || is_empty) && same_type(given[i], wanted)) continue;
    const std::string label = *names_[slot] == 0 ? "" : fmt::format(" ({})", names_[slot]);
    const std::string lengths = sizing_ ? fmt::format(", with {},", sizing_->describe(choice.lengths)) : "";
    refuse_tensor(fmt::format("{} {}{} of {}{}", are_results ? "result" : "argument", i, label, name, lengths),
                  given[i], wanted);
  }
}

Model::Model(Bundle bundle, size_t variant, const RoutineResolver& resolver, runtime::Device& device)
    : device_(device), variables_(std::move(bundle.variables)) {
  for (Variable& variable : variables_) {
    if (variable.initial && !is_aligned(variable.initial->bytes.data(), variable.spec.dtype)) {
      variable.initial = copy_blob(variable.initial->bytes);
    }
    constants_.push_back(variable.is_mutable ? nullptr : initial_memory(variable, device));
    views_.push_back({variable.name.c_str(), tensor_of(variable.spec), variable.is_mutable ? 1 : 0});
  }
  std::vector<runtime::FrozenArgument> frozen;
  for (const std::shared_ptr<void>& constant : constants_) frozen.push_back({constant.get(), &constant});
  prepared_ = std::make_shared<PreparedFunctions>(std::move(frozen));

  std::vector<Code>& code = bundle.variants[variant].code;
  for (size_t i = 0; i < code.size(); ++i) {
    Entry& entry = bundle.entries[i];
    if (entry.is_later_bucket()) {
      functions_.back().add_bucket(
          std::make_unique<Function>(std::move(entry), std::move(code[i]), variables_, resolver, device));
    } else {
      functions_.emplace_back(std::move(entry), std::move(code[i]), variables_, resolver, device);
    }
  }
}

std::shared_ptr<void> Model::instantiate(size_t variable) const {
  return variables_[variable].is_mutable ? initial_memory(variables_[variable], device_) : constants_[variable];
}

const Function& Model::find(std::string_view name, std::optional<std::span<const canter_tensor>> arguments) const {
  std::vector<const Function*> namesakes;
  for (const Function& function : functions_) {
    if (function.name != name) continue;
    if (!arguments || takes(function, *arguments)) return function;
    namesakes.push_back(&function);
  }
  if (namesakes.size() == 1) namesakes[0]->choose(*arguments, false);
  std::string choices;
  for (const Function& function : functions_) {
    if (namesakes.empty() || function.name == name) choices += "\n  " + to_string(function.entry());
  }
  if (namesakes.empty()) fail(ErrorKind::Invalid, "the program has no function '{}'; it has:{}", name, choices);
  std::string given;
  for (const canter_tensor& argument : *arguments) given += (given.empty() ? "" : ", ") + to_string(spec_of(argument));
  fail(ErrorKind::Invalid, "{} was not compiled for the arguments ({}), but only as:{}", name, given, choices);
}

const Function& Model::own(const canter_function* function) const {
  for (const Function& candidate : functions_) {
    if (&candidate == function) return candidate;
  }
  fail(ErrorKind::Invalid, "the function is not one of this instance's program");
}

size_t Model::find_variable(std::string_view name) const {
  const auto found = std::ranges::find(variables_, name, &Variable::name);
  if (found == variables_.end()) fail(ErrorKind::Invalid, "the program has no variable '{}'", name);
  return found - variables_.begin();
}

}  // namespace canter::bundle
