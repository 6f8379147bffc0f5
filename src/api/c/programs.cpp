#include <map>

#include "api/c/handles.h"
#include "runtime/model/file.h"
#include "runtime/routines/registry.h"

using namespace canter;
using namespace canter::capi;

std::vector<std::pair<std::string, std::string>> capi::read_options(const canter_option* options, size_t count) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const canter_option& option : list(options, count, "options")) {
    pairs.emplace_back(required(option.key, "an option's key"), required(option.value, "an option's value"));
  }
  return pairs;
}

const char* canter_version() { return CANTER_VERSION; }

canter_error* canter_load(const char* path, const canter_option* options, size_t option_count,
                          canter_program** program) {
  return guarded([&] {
    *required(program, "program") = nullptr;
    std::map<std::string, std::string> chosen = {{"cpu", ""}, {"device", "cpu"}};
    for (const auto& [key, value] : read_options(options, option_count)) {
      if (!chosen.contains(key)) fail(ErrorKind::Invalid, "there is no option '{}'; there are cpu and device", key);
      chosen[key] = value;
    }
    *program = new canter_program{bundle::load_model(required(path, "path"), chosen["cpu"], prepare_routine,
                                                     runtime::open_device(chosen["device"]))};
  });
}

void canter_program_free(canter_program* program) { delete program; }

const canter_function* canter_program_function(const canter_program* program, size_t index) {
  if (program == nullptr || index >= program->model->functions().size()) return nullptr;
  return &program->model->functions()[index];
}

const canter_variable* canter_program_variable(const canter_program* program, size_t index) {
  if (program == nullptr || index >= program->model->variables().size()) return nullptr;
  return &program->model->variable_views()[index];
}

canter_error* canter_program_find(const canter_program* program, const char* name, const canter_tensor* arguments,
                                  size_t argument_count, const canter_function** function) {
  return guarded([&] {
    *required(function, "function") = nullptr;
    const auto given = arguments != nullptr ? std::optional(std::span(arguments, argument_count)) : std::nullopt;
    *function = &required(program, "program")->model->find(required(name, "name"), given);
  });
}

canter_error* canter_result_shape(const canter_function* function, const canter_tensor* arguments,
                                  size_t argument_count, size_t result, int64_t* shape) {
  return guarded([&] {
    const auto& callee = static_cast<const bundle::Function&>(*required(function, "function"));
    if (result >= callee.result_count) fail(ErrorKind::Invalid, "{} has no result {}", callee.signature, result);
    const Ints sizes =
        callee.choose(list(arguments, argument_count, "arguments"), false).shape(argument_count + result);
    if (!sizes.empty()) std::ranges::copy(sizes, required(shape, "shape"));
  });
}
