// Runs a program in the interpreter, for the Python tests.
//
//   interpret FOLDER GPU [SETTING | CHOICE=VALUE]...
//
// FOLDER has main.mlir and the bytes of argument0, argument1 and so on, and gets result0 and so on. GPU is "portable"
// or a described one. A setting is "wave64", "flush" or "reciprocal", and a choice is one of a schedule's.
#include <fmt/core.h>

#include "compiler/graph/reader/reader.h"
#include "compiler/target/gpus.h"
#include "support/file.h"
#include "testing/run.h"

int main(int count, char** words) try {
  using namespace canter;
  const std::vector<std::string> arguments(words + 1, words + count);
  const std::string& folder = arguments.at(0);
  interpreter::Device device = {arguments.at(1) == "portable" ? GpuFeatures::portable() : described_gpu(arguments[1])};
  CompileOptions options = options_from_environment();
  for (const std::string& word : std::span(arguments).subspan(2)) {
    if (word == "wave64") device.features.subgroup_size = 64;
    device.flushes_subnormals |= word == "flush";
    device.divides_by_reciprocal |= word == "reciprocal";
    if (const size_t equals = word.find('='); equals != std::string::npos)
      options.overrides[word.substr(0, equals)] = std::stoll(word.substr(equals + 1));
  }

  Module module = read_module(read_file(folder + "/main.mlir"), "main.mlir");
  std::vector<Literal> inputs;
  for (const Value& parameter : module.find_function("main")->body.parameters) {
    const std::string contents = read_file(fmt::format("{}/argument{}", folder, inputs.size()));
    const auto bytes = std::as_bytes(std::span(contents));
    inputs.emplace_back(parameter.type(), Bytes(bytes.begin(), bytes.end()));
  }
  const std::vector<Literal> results = compile_and_interpret(std::move(module), inputs, device, options);
  for (size_t i = 0; i < results.size(); ++i) {
    const std::span<const std::byte> bytes = results[i].bytes();
    write_file(fmt::format("{}/result{}", folder, i), {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
