// The command line's flags. This is the only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <climits>
#include <cstdio>

#include "cli/commands.h"

namespace canter::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kUsage = 2;

void add_program_options(CLI::App& command, ProgramOptions& options) {
  command.add_option("file", options.file, "StableHLO as text or bytecode; - is standard input")->required();
  command.add_option("-f,--function", options.function, "The function to run (default: main, or the only one)");
  command.add_option("-i,--input", options.inputs, "The next argument: x.npy, 2x3xf32=1, 2xi32=4,5 or 2x3xf32=random")
      ->allow_extra_args(false);
}

void add_evaluator_flag(CLI::App& command, bool& evaluator) {
  command.add_flag("--evaluator", evaluator, "Use the slow reference evaluator in place of compiled code");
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

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsage;
  }
  if (*run_command) return run(run_options);
  if (*check_command) return check(check_options);
  if (*dump_command) return dump(dump_options);
  if (*profile_command) return profile(profile_options);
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

extern "C" __attribute__((visibility("default"))) int canter_main(int argc, char** argv) {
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
