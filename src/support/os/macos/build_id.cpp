#include "support/os/build_id.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <mach-o/loader.h>

#include <span>

namespace canter::os {

std::string build_id() {
  Dl_info own{};
  if (dladdr(reinterpret_cast<void*>(&build_id), &own) == 0) return "";
  const auto* header = static_cast<const mach_header_64*>(own.dli_fbase);
  const auto* next = reinterpret_cast<const char*>(header + 1);
  for (uint32_t i = 0; i < header->ncmds; ++i) {
    const auto* command = reinterpret_cast<const uuid_command*>(next);
    if (command->cmd == LC_UUID) return fmt::format("{:02x}", fmt::join(std::span(command->uuid).first(8), ""));
    next += command->cmdsize;
  }
  return "";
}

}  // namespace canter::os
