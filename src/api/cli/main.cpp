// The command line's flags. This is the only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <climits>
#include <cstdio>

#include "api/cli/commands.h"
#include "canter/canter.h"

namespace canter::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kUsage = 2;

void add_device_option(CLI::App& command, std::string& device) {
  command.add_option("--device", device, "cpu (the default), vulkan or vulkan:N");
}

void add_program_options(CLI::App& command, ProgramOptions& options) {
  add_device_option(command, options.device);
  command.add_option("file", options.file, "StableHLO text or bytecode (- is standard input), or a .canter file")
      ->required();
  command.add_option("-f,--function", options.function, "The function to run (default: main, or the only public one)");
  command.add_option("-i,--input", options.inputs, "The next argument: x.npy, 2x3xf32=1, 2xi32=4,5 or 2x3xf32=random")
      ->allow_extra_args(false);
}

void add_evaluator_flag(CLI::App& command, bool& evaluator) {
  command.add_flag("--evaluator", evaluator, "Use the slow reference evaluator in place of compiled code")
      ->excludes("--device");
}

CLI::App* add_compile_command(CLI::App& app, CompileCommand& command) {
  bundler::Options& options = command.options;
  CLI::App* it = app.add_subcommand("compile", "Compile a program ahead of time, into one .canter file");
  it->add_option("file", command.file, "StableHLO as text or bytecode; - is standard input")->required();
  it->add_option("-o,--output", options.output, "The file to write")->required();
  const auto add_list = [&](const char* flag, std::vector<std::string>& values, const char* help) {
    return it->add_option(flag, values, help)->allow_extra_args(false);
  };
  add_list("--target", options.targets, "cpu (the default), vulkan, or both")->delimiter(',');
  add_list("--cpu", options.cpus, "CPUs to compile for, such as x86-64-v3,aarch64 (default: any of this architecture)")
      ->delimiter(',');
  add_list("--gpu", options.gpus, "GPUs to compile for beside the portable one, such as rdna3,nvidia")->delimiter(',');
  add_list("-f,--function", options.functions, "An entry point (default: every public function)");
  add_list("--shapes", options.shapes,
           "Arguments to compile a function with dynamic sizes for: [NAME:]2x3xf32,i64=4. A size may be a range: "
           "[n=1..512]x3xf32");
  add_list("--weights", options.weights, "A safetensors file, kept beside the output, with the values of globals");
  it->add_option("--threads", options.threads, "How many threads to tune for (default: 4); any number can run it")
      ->check(CLI::Range(1, 1024));
  it->add_flag("--int8-activations", options.int8_activations, "Round to int8 what multiplies quantised weights");
  it->add_flag("--half-products", options.half_products, "Round the operands of f32 products to f16 for matrix units");
  return it;
}

int dispatch(int argc, char** argv) {
  CLI::App app("Compiles and runs StableHLO programs.", "canter");
  app.set_version_flag("--version", "canter " CANTER_VERSION);
  app.require_subcommand(0, 1);

  RunOptions run_options;
  CLI::App* run_command = app.add_subcommand("run", "Run a program and print or save its results");
  add_program_options(*run_command, run_options.program);
  run_command->add_option("-o,--output", run_options.outputs, "The .npy file for the next result")
      ->allow_extra_args(false);
  add_evaluator_flag(*run_command, run_options.evaluator);

  CheckOptions check_options;
  CLI::App* check_command = app.add_subcommand("check", "Run programs that check their own results");
  check_command->add_option("files", check_options.files, "Programs with check.* ops; - is standard input")->required();
  add_device_option(*check_command, check_options.device);
  add_evaluator_flag(*check_command, check_options.evaluator);

  DumpOptions dump_options;
  CLI::App* dump_command = app.add_subcommand("dump", "Print a program as it was read, or as the compiler sees it");
  add_program_options(*dump_command, dump_options.program);
  dump_command->add_flag("--core", dump_options.core, "Print it after it is lowered to the core ops");
  dump_command->add_option("--stages", dump_options.folder, "Compile it, and write every stage into this folder");

  ProfileOptions profile_options;
  CLI::App* profile_command =
      app.add_subcommand("profile", "Time each kernel; without --input, the arguments are random");
  add_program_options(*profile_command, profile_options.program);
  profile_command
      ->add_option("--runs", profile_options.runs, "How many runs to average (default: about a second's worth)")
      ->check(CLI::Range(1, INT_MAX));

  CompileCommand compile_options;
  CLI::App* compile_command = add_compile_command(app, compile_options);

  std::string inspected;
  CLI::App* inspect_command = app.add_subcommand("inspect", "List the functions, state and variants of a .canter file");
  inspect_command->add_option("file", inspected, "The file")->required();

  CLI::App* doctor_command = app.add_subcommand("doctor", "Check this machine and this installation");
  CLI::App* devices_command = app.add_subcommand("devices", "List the devices that --device can name");
  CLI::App* path_command = app.add_subcommand("plugin-path", "Print the path of the PJRT plugin");
  const std::array python_commands = {
      app.add_subcommand("generate", "Generate text with a language model"),
      app.add_subcommand("chat", "Hold a conversation with a language model"),
      app.add_subcommand("serve", "Serve a language model by OpenAI's API"),
      app.add_subcommand("export", "Convert a language model to one file"),
      app.add_subcommand("cache", "List or clear the converted language models"),
  };
  for (CLI::App* command : python_commands) command->allow_extras();

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsage;
  }
  if (*run_command) return run(run_options);
  if (*check_command) return check(check_options);
  if (*dump_command) return dump(dump_options);
  if (*profile_command) return profile(profile_options);
  if (*compile_command) return compile(compile_options);
  if (*inspect_command) return inspect(inspected);
  if (*doctor_command) return doctor();
  if (*devices_command) return list_devices();
  if (*path_command) return print_plugin_path();
  for (const CLI::App* command : python_commands) {
    if (*command)
      fail(ErrorKind::Unsupported, "{} is part of the Python package: pip install 'canter[torch]'",
           command->get_name());
  }
  std::fputs(app.help().c_str(), stderr);
  return kUsage;
}

}  // namespace

std::string explain(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return "out of memory";
  const auto* ours = dynamic_cast<const Error*>(&error);
  const bool is_bug = ours == nullptr || ours->kind() == ErrorKind::Internal;
  return fmt::format("{}{}", is_bug ? "this is a bug in Canter: " : "", error.what());
}

}  // namespace canter::cli

extern "C" CANTER_API int canter_main(int argc, char** argv) {
  try {
    const int status = canter::cli::dispatch(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      canter::fail(canter::ErrorKind::Invalid, "cannot write to standard output");
    }
    return status;
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "error: %s\n", canter::cli::explain(error).c_str());
    return canter::cli::kFailure;
  }
}
