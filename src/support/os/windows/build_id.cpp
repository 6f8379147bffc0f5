#include "support/os/build_id.h"

#include <fmt/core.h>

#include "support/os/windows/api.h"

extern "C" IMAGE_DOS_HEADER __ImageBase;  // The linker's name for the start of this module.

namespace canter::os {

// In a reproducible build, the time stamp is a hash of the file.
std::string build_id() {
  const char* start = reinterpret_cast<const char*>(&__ImageBase);
  const auto& headers = *reinterpret_cast<const IMAGE_NT_HEADERS*>(start + __ImageBase.e_lfanew);
  return fmt::format("{:08x}{:08x}", headers.FileHeader.TimeDateStamp, headers.OptionalHeader.SizeOfImage);
}

}  // namespace canter::os
