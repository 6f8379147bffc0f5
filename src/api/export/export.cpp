// canter.export(): Python describes the functions and the state in JSON, with the addresses of their bytes.
#include <nlohmann/json.hpp>

#include "api/c/handles.h"
#include "api/export/bundler.h"
#include "api/export/variables.h"
#include "runtime/device/routine.h"
#include "runtime/model/file.h"
#include "runtime/model/weights.h"

namespace canter::bundler {
namespace {

using Json = nlohmann::json;

template <typename T>
const T* address_in(const Json& object) {
  return reinterpret_cast<const T*>(object.at("address").get<uintptr_t>());  // NOLINT(performance-no-int-to-ptr)
}

bundle::Variable read_variable(const Json& fields) {
  const TensorSpec spec = {find_dtype(fields.at("dtype").get<std::string>()).value(), fields.at("shape")};
  bundle::check_spec(spec);
  bundle::Variable variable = {fields.at("name"), spec, fields.at("mutable")};
  if (fields.at("address") != 0) variable.initial = {{address_in<std::byte>(fields), buffer_bytes(spec)}};
  return variable;
}

std::vector<bundle::Port> read_ports(const Json& list) {
  std::vector<bundle::Port> ports;
  for (const Json& port : list) ports.push_back({.name = port.at(0), .variable = port.at(1)});
  return ports;
}

void export_program(const Json& manifest, const std::string& path, const char* weights) {
  const std::vector<std::string> none;
  Options options = {.cpus = manifest.value("cpus", none),
                     .gpus = manifest.value("gpus", none),
                     .threads = manifest.value("threads", 0),
                     .int8_activations = manifest.at("int8_activations"),
                     .half_products = manifest.at("half_products"),
                     .output = path,
                     .targets = manifest.at("targets")};
  options.device = &runtime::open_device(manifest.value("device", "cpu"));
  bundle::Bundle bundle = start_bundle(options);
  for (const Json& variable : manifest.at("variables")) bundle.variables.push_back(read_variable(variable));
  for (const Json& function : manifest.at("functions")) {
    const EntryRequest request = {.function = "main",
                                  .name = function.at("name"),
                                  .shapes = !function.at("shapes").is_null()
                                                ? std::optional(function.at("shapes").get<std::string>())
                                                : std::nullopt,
                                  .parameters = read_ports(function.at("parameters")),
                                  .results = read_ports(function.at("results")),
                                  .structure = function.at("structure")};
    add_entry(bundle, {address_in<char>(function), function.at("size")}, request, options);
  }
  if (weights == nullptr) return bundle::write_bundle(bundle, path);
  bundle::write_with_weights(std::move(bundle), path, weights, name_beside(weights, path));
}

}  // namespace
}  // namespace canter::bundler

extern "C" CANTER_API canter_error* canter_private_export(const char* manifest, const char* path, const char* weights) {
  return canter::capi::guarded(
      [&] { canter::bundler::export_program(nlohmann::json::parse(manifest), path, weights); });
}
