// The subcommands of `canter`. Each returns the exit status, or throws.
#pragma once

#include <exception>
#include <string>
#include <vector>

#include "api/cli/invocation.h"
#include "api/export/bundler.h"

namespace canter::cli {

struct RunOptions {
  ProgramOptions program;
  std::vector<std::string> outputs;
  bool evaluator = false;
};
int run(const RunOptions& options);

struct CheckOptions {
  std::vector<std::string> files;
  std::string device = "cpu";
  bool evaluator = false;
};
int check(const CheckOptions& options);

struct DumpOptions {
  ProgramOptions program;
  bool core = false;
  std::string folder;
};
int dump(const DumpOptions& options);

struct ProfileOptions {
  ProgramOptions program;
  int runs = 0;  // Zero asks for as many as fit in about a second.
};
int profile(const ProfileOptions& options);

struct CompileCommand {
  std::string file;
  bundler::Options options;
};
int compile(const CompileCommand& command);

int inspect(const std::string& path);

int doctor();

int list_devices();
// A name and a description for each Vulkan device, or one row that says why there is none.
std::vector<std::pair<std::string, std::string>> describe_gpus();

int print_plugin_path();

// What to tell the user about a failure.
std::string explain(const std::exception& error);

}  // namespace canter::cli
