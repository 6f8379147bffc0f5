#include <filesystem>

#include "api/cli/commands.h"
#include "runtime/model/file.h"
#include "support/os/files.h"

namespace canter::cli {

int compile(const CompileCommand& command) {
  const std::string& output = command.options.output;
  if (output.empty()) fail(ErrorKind::Invalid, "the name of the output is empty");
  if (std::error_code ignored; std::filesystem::equivalent(os::to_path(command.file), os::to_path(output), ignored)) {
    fail(ErrorKind::Invalid, "{}: the output would overwrite the source", output);
  }
  const Source source = read_source(command.file);
  bundle::write_bundle(bundler::bundle_module(source.data, source.name, command.options), output);
  return 0;
}

}  // namespace canter::cli
