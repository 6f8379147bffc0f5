#include "runtime/model/prepared.h"

namespace canter::bundle {

const runtime::Prepared& PreparedFunctions::of(const Entry& entry, const runtime::Executable& executable) {
  const std::lock_guard lock(mutex_);
  if (const auto found = prepared_.find(&executable); found != prepared_.end()) return found->second;
  std::vector<runtime::FrozenArgument> arguments;
  for (const Port& port : entry.parameters)
    arguments.push_back(port.variable == kFromCaller ? runtime::FrozenArgument() : variables_[port.variable]);
  return prepared_.emplace(&executable, executable.prepare(arguments)).first->second;
}

}  // namespace canter::bundle
