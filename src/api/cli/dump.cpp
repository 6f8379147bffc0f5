#include <cstdio>

#include "api/cli/commands.h"
#include "api/cli/execute.h"
#include "compiler/graph/legalize/pipeline.h"
#include "compiler/graph/reader/reader.h"
#include "support/reproducer.h"

namespace canter::cli {

int dump(const DumpOptions& options) {
  const ProgramOptions& program = options.program;
  const Source source = read_source(program.file);
  with_reproducer(source.data, [&] {
    const bool is_whole = !options.core && options.folder.empty() && program.function.empty() && program.inputs.empty();
    Module module = is_whole ? read_module(source.data, source.name) : read_function(source, program.function);
    if (!program.inputs.empty()) module = bind_inputs(std::move(module), program.inputs).module;
    if (!options.folder.empty()) {
      CompileOptions settings = options_for(runtime::open_device(program.device));
      settings.stages.folder = options.folder;
      compile_function(std::move(module), settings);
      return;
    }
    if (Dump none; options.core) lower_to_core(module, std::string(module.functions[0].name), {}, none);
    std::fputs(to_string(module).c_str(), stdout);
  });
  return 0;
}

}  // namespace canter::cli
