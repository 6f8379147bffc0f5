// Making machine code runnable.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "abi/program.h"

namespace canter {

// A program's code in one mapping, which is never writable and executable at once and is freed with this object.
// With CANTER_PERF_MAP=1, the functions' names are added to the file where `perf` looks for them.
class LoadedCode {
 public:
  explicit LoadedCode(const std::vector<std::shared_ptr<const MachineCode>>& code);
  LoadedCode(const LoadedCode&) = delete;
  LoadedCode& operator=(const LoadedCode&) = delete;
  ~LoadedCode();

  void* entry(size_t index) const { return entries_.at(index); }

 private:
  std::byte* mapping_ = nullptr;
  size_t size_ = 0;
  std::vector<void*> entries_;
};

// The C math function that generated code imports as `name`.
void* find_import(const std::string& name);

}  // namespace canter
