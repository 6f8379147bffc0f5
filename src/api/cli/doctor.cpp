// Each check prints one line, or throws with what is wrong and what to do about it.
#include <fmt/format.h>

#include <cmath>
#include <filesystem>

#include "abi/program_cache.h"
#include "api/cli/commands.h"
#include "api/cli/execute.h"
#include "api/export/variants.h"
#include "canter/canter.h"
#include "compiler/driver/compile.h"
#include "runtime/model/file.h"
#include "runtime/model/host_cpu.h"
#include "runtime/routines/lapack/library.h"
#include "support/os/files.h"
#include "support/os/machine.h"
#include "support/os/output_file.h"
#include "support/os/system.h"
#include "support/settings.h"

namespace canter::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWithoutLlvm = "this build has no LLVM, so the CPU runs only files that were compiled elsewhere";

std::string check_cpu() {
  if (!can_compile_for_cpu()) return fmt::format("{}; {}", bundle::kHostTarget, kWithoutLlvm);
  const runtime::DeviceInfo& host = runtime::cpu_device().info();
  const bundle::Variant own = bundler::empty_variant("");
  if (const std::string reason = obstacle(own, host); !reason.empty()) {
    fail(ErrorKind::Invalid, "code for {} cannot run: {}. Unset CANTER_CPU", own.name, reason);
  }
  std::vector<std::string> cpus = bundler::portable_cpus();
  std::erase_if(cpus, [&](const std::string& cpu) { return !obstacle(bundler::empty_variant(cpu), host).empty(); });
  return fmt::format("{}; runs files for {}", own.name, fmt::join(cpus, ", "));
}

std::string check_features() { return fmt::format("{}", fmt::join(bundle::host_features(), " ")); }

std::string check_threads() {
  const int threads = os::usable_threads();
  const int cpus = os::online_cpus();
  if (threads > cpus) {
    fail(ErrorKind::Invalid, "{} threads on {} CPUs will wait for each other. Lower or unset CANTER_THREADS", threads,
         cpus);
  }
  return fmt::format("{} of {} CPUs, with {:.0f} GB of memory", threads, cpus,
                     static_cast<double>(os::usable_memory()) / 1e9);
}

std::string check_cache() {
  const ProgramCache cache = ProgramCache::from_environment();
  if (cache.capacity() == 0) return "off";
  std::error_code error;
  cache.make_folder();
  try {
    OutputFile(cache.folder() + "/probe").write("?");
  } catch (const Error& cause) {
    fail(cause.kind(), "{}. Nothing will be cached; set CANTER_CACHE_DIR to a folder that you can write", cause.what());
  }
  const fs::path folder = os::to_path(cache.folder());
  const bool has_modes = os::kSystem != os::kWindows;
  if (has_modes && (fs::status(folder, error).permissions() & fs::perms::others_write) != fs::perms::none) {
    fail(ErrorKind::Invalid, "{} holds machine code, and anyone can write it. Run chmod o-w on it", cache.folder());
  }
  uint64_t bytes = 0;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (const uint64_t size = entry.file_size(error); !error) bytes += size;
  }
  return fmt::format("{}, {} of {} MB used", cache.folder(), bytes >> 20, cache.capacity() >> 20);
}

// Only some programs need it, so its absence is no fault.
std::string check_lapack() try { return lapack::library_name(); } catch (const Error& error) {
  if (!text_setting("CANTER_LAPACK").empty()) throw;
  return fmt::format("{}. Only factorisations outside JAX need it", error.what());
}

std::string self_test(runtime::Device& device) {
  check_cpu();
  const Source source = {"self-test", R"(
    func.func @main(%x: tensor<96x96xf32>) -> tensor<96x96xf32> {
      %0 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]
          : (tensor<96x96xf32>, tensor<96x96xf32>) -> tensor<96x96xf32>
      %1 = stablehlo.tanh %0 : tensor<96x96xf32>
      return %1 : tensor<96x96xf32>
    })"};
  const auto run = [&](bool evaluator) {
    return execute(bind_inputs(read_function(source, ""), {"96x96xf32=random"}), evaluator, device)[0];
  };
  const Literal compiled = run(false);
  const Literal expected = run(true);
  for (int64_t i = 0; i < expected.type().size(); ++i) {
    if (std::abs(compiled.real(i) - expected.real(i)) < 1e-4) continue;
    fail(ErrorKind::Internal, "element {} is {}, and should be {}. Please report it with this output", i,
         compiled.real(i), expected.real(i));
  }
  return "compiled code agrees with the reference evaluator";
}

// A machine with no GPU has no fault.
std::string check_gpus() {
  const auto rows = describe_gpus();
  std::string text;
  for (const auto& [name, description] : rows) text += fmt::format("{}\n{:11}", description, "");
  const bool is_usable = rows[0].first != "vulkan" && runtime::list_gpus()[0].problem.empty();
  return text + (is_usable ? self_test(runtime::open_device("vulkan")) : "only the CPU can be used");
}

constexpr std::pair<const char*, std::string (*)()> kChecks[] = {
    {"canter", [] { return std::string(canter_version()); }},
    {"cpu", check_cpu},
    {"features", check_features},
    {"threads", check_threads},
    {"cache", check_cache},
    {"lapack", check_lapack},
    {"self-test", [] { return can_compile_for_cpu() ? self_test(runtime::cpu_device()) : "only on a GPU"; }},
    {"vulkan", check_gpus},
};

}  // namespace

int doctor() {
  int status = 0;
  for (const auto& [name, check] : kChecks) {
    try {
      fmt::print("{:10} {}\n", name, check());
    } catch (const std::exception& error) {
      fmt::print("{:10} PROBLEM: {}\n", name, explain(error));
      status = 1;
    }
  }
  return status;
}

}  // namespace canter::cli

extern "C" CANTER_API int canter_private_can_compile_for_cpu() { return canter::can_compile_for_cpu() ? 1 : 0; }
