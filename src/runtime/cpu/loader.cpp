#include "runtime/cpu/loader.h"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "runtime/device/memory.h"
#include "support/error.h"
#include "support/os/library.h"
#include "support/os/memory.h"
#include "support/os/process.h"
#include "support/settings.h"

namespace canter {

LoadedCode::LoadedCode(const std::vector<std::shared_ptr<const MachineCode>>& code) {
  const bool name_for_perf = flag_setting("CANTER_PERF_MAP");
  std::vector<size_t> offsets;
  for (const auto& function : code) {
    offsets.push_back(round_up(size_, function->alignment));
    size_ = offsets.back() + function->image.size();
  }
  if (size_ == 0) return;
  entries_.reserve(code.size());
  mapping_ = os::map_pages(size_);
  if (mapping_ == nullptr) {
    fail(ErrorKind::Exhausted, "cannot map {} bytes for generated code: {}", size_, std::strerror(errno));
  }
  for (size_t i = 0; i < code.size(); ++i) {
    std::memcpy(mapping_ + offsets[i], code[i]->image.data(), code[i]->image.size());
    entries_.push_back(mapping_ + offsets[i] + code[i]->entry);
  }
  if (!os::make_executable(mapping_, size_)) {
    const int cause = errno;
    os::unmap(mapping_, size_);
    fail(ErrorKind::Unsupported, "the system does not let this process run generated code: {}", std::strerror(cause));
  }

  if (!name_for_perf) return;
  std::string lines;
  for (size_t i = 0; i < code.size(); ++i) {
    lines += fmt::format("{:x} {:x} canter:{}\n", reinterpret_cast<uintptr_t>(mapping_ + offsets[i]),
                         code[i]->image.size(), code[i]->name);
  }
  std::ofstream(fmt::format("/tmp/perf-{}.map", os::process_id()), std::ios::app) << lines;
}

LoadedCode::~LoadedCode() {
  if (size_ != 0) os::unmap(mapping_, size_);
}

void* find_import(const std::string& name) {
  void* function = os::find_math_function(name);
  if (function == nullptr) fail(ErrorKind::Unsupported, "the C math library has no function '{}'", name);
  return function;
}

}  // namespace canter
