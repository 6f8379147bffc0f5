#include "runtime/loader.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "runtime/machine.h"
#include "runtime/memory.h"
#include "support/error.h"

namespace canter {

LoadedCode::LoadedCode(const std::vector<std::shared_ptr<const MachineCode>>& code) {
  const bool name_for_perf = integer_setting("CANTER_PERF_MAP", 0, 1) == 1;
  std::vector<size_t> offsets;
  for (const auto& function : code) {
    offsets.push_back(round_up(size_, function->alignment));
    size_ = offsets.back() + function->image.size();
  }
  if (size_ == 0) return;
  entries_.reserve(code.size());
  mapping_ = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (mapping_ == MAP_FAILED) {
    fail(ErrorKind::Exhausted, "cannot map {} bytes for generated code: {}", size_, std::strerror(errno));
  }
  char* start = static_cast<char*>(mapping_);
  for (size_t i = 0; i < code.size(); ++i) {
    std::memcpy(start + offsets[i], code[i]->image.data(), code[i]->image.size());
    entries_.push_back(start + offsets[i] + code[i]->entry);
  }
  if (mprotect(mapping_, size_, PROT_READ | PROT_EXEC) != 0) {
    const int cause = errno;
    munmap(mapping_, size_);
    fail(ErrorKind::Unsupported, "the system does not let this process run generated code: {}", std::strerror(cause));
  }
  __builtin___clear_cache(start, start + size_);

  if (!name_for_perf) return;
  std::string lines;
  for (size_t i = 0; i < code.size(); ++i) {
    lines += fmt::format("{:x} {:x} canter:{}\n", reinterpret_cast<uintptr_t>(start + offsets[i]),
                         code[i]->image.size(), code[i]->name);
  }
  std::ofstream(fmt::format("/tmp/perf-{}.map", getpid()), std::ios::app) << lines;
}

LoadedCode::~LoadedCode() {
  if (size_ != 0) munmap(mapping_, size_);
}

void* find_import(const std::string& name) {
  static void* const library = dlopen(LIBM_SO, RTLD_LAZY);
  void* function = library != nullptr ? dlsym(library, name.c_str()) : nullptr;
  if (function == nullptr) fail(ErrorKind::Unsupported, "the C math library has no function '{}'", name);
  return function;
}

}  // namespace canter
