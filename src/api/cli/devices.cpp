#include "runtime/model/devices.h"
#include "api/cli/commands.h"
#include "api/export/variants.h"
#include "support/os/machine.h"

namespace canter::cli {

std::vector<std::pair<std::string, std::string>> describe_gpus() {
  std::vector<std::pair<std::string, std::string>> rows;
  try {
    for (const runtime::DeviceInfo& it : runtime::list_gpus()) {
      rows.emplace_back(it.name, fmt::format("{} ({}, {:.0f} GB), {}{}{}", it.model, it.kind,
                                             static_cast<double>(it.memory_bytes) / 1e9, it.driver,
                                             it.problem.empty() ? "" : "; unusable, since ", it.problem));
    }
    if (rows.empty()) rows.emplace_back("vulkan", "no device; install your GPU's Vulkan driver");
  } catch (const Error& error) {
    rows.emplace_back("vulkan", fmt::format("no device: {}", error.what()));
  }
  return rows;
}

int list_devices() {
  const std::string cpu = can_compile_for_cpu() ? bundler::empty_variant("").name : "only for compiled files";
  fmt::print("{:10} {}, {} threads\n", "cpu", cpu, os::usable_threads());
  for (const auto& [name, description] : describe_gpus()) fmt::print("{:10} {}\n", name, description);
  return 0;
}

}  // namespace canter::cli
