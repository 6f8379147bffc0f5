// What the functions of a model have computed from one set of its constant variables.
#pragma once

#include <map>
#include <mutex>

#include "runtime/device/device.h"
#include "runtime/model/bundle.h"

namespace canter::bundle {

class PreparedFunctions {
 public:
  // There is one for each variable. Those that are mutable are never read.
  explicit PreparedFunctions(std::vector<runtime::FrozenArgument> variables) : variables_(std::move(variables)) {}

  // A function is prepared when it is first called, so a bucket that no call uses costs nothing.
  const runtime::Prepared& of(const Entry& entry, const runtime::Executable& executable);

 private:
  std::vector<runtime::FrozenArgument> variables_;
  std::mutex mutex_;
  std::map<const runtime::Executable*, runtime::Prepared> prepared_;
};

}  // namespace canter::bundle
