#include "api/cli/loaded_call.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "runtime/model/container.h"
#include "runtime/model/file.h"
#include "runtime/model/tensor.h"
#include "runtime/routines/registry.h"
#include "support/os/files.h"

namespace canter::cli {
namespace {

std::vector<Type> types_of(const canter_tensor* tensors, size_t count) {
  std::vector<Type> types;
  for (const canter_tensor& tensor : std::span(tensors, count)) {
    types.emplace_back(static_cast<DType>(tensor.dtype), Ints(tensor.shape, tensor.shape + tensor.rank));
  }
  return types;
}

// By default main, or else the only one.
const bundle::Function& first_called(const bundle::Model& model, const std::string& name) {
  const auto& all = model.functions();
  const auto is_namesake = [&](const bundle::Function& it) { return it.entry().name == all[0].name; };
  const bool only_one = !all.empty() && std::ranges::all_of(all, is_namesake);
  return model.find(!name.empty() ? name : only_one ? all[0].name : "main", std::nullopt);
}

}  // namespace

bool is_compiled_file(const std::string& path) {
  if (path.ends_with(".canter")) return true;
  std::string start(bundle::kMagic.size(), '\0');
  if (std::error_code ignored; std::filesystem::is_regular_file(os::to_path(path), ignored)) {
    std::ifstream(os::to_path(path), std::ios::binary).read(start.data(), std::ssize(start));
  }
  return start == bundle::kMagic;
}

LoadedCall::LoadedCall(const ProgramOptions& options, bool may_make_up)
    : instance_(bundle::load_model(options.file, "", prepare_routine, runtime::open_device(options.device))) {
  const bundle::Function& first = first_called(instance_.model(), options.function);
  std::vector<Type> wanted = types_of(first.parameters, first.parameter_count);
  if (options.inputs.empty() && first.sizing() != nullptr) {
    fail(ErrorKind::Invalid, "{} needs its inputs, to know its sizes", first.signature);
  }
  const std::vector<std::string> inputs =
      options.inputs.empty() && may_make_up ? random_inputs(wanted) : options.inputs;
  // The model checks the sizes, since it may have the function for several.
  if (std::ranges::count(instance_.model().functions(), first.entry().name, &bundle::Function::name) > 1) {
    for (Type& type : wanted) std::ranges::fill(type.shape, kDynamic);
  }
  const std::vector<Literal> arguments = read_inputs(first.name, wanted, inputs);
  std::vector<canter_tensor> given;
  for (const Literal& argument : arguments) {
    const Type& type = argument.type();
    given.push_back({static_cast<int32_t>(type.dtype), static_cast<int32_t>(type.rank()), type.shape.data()});
  }
  function_ = &instance_.model().find(first.name, given);
  const bundle::Function::Choice choice = function_->choose(given, false);
  tensors_.assign(function_->parameters, function_->parameters + function_->parameter_count);
  tensors_.insert(tensors_.end(), function_->results, function_->results + function_->result_count);
  for (size_t i = 0; i < tensors_.size(); ++i) tensors_[i].shape = shapes_.emplace_back(choice.shape(i)).data();
  allocate(arguments, types_of(tensors_.data() + given.size(), function_->result_count));
  for (size_t i = 0; i < tensors_.size(); ++i) tensors_[i].data = buffers()[i].data();
}

void LoadedCall::run(StepObserver* observer) {
  const std::span<const canter_tensor> all(tensors_);
  instance_.call(*function_, all.first(function_->parameter_count), all.last(function_->result_count), observer);
}

}  // namespace canter::cli
