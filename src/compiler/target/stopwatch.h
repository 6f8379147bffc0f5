// How the compiler, which knows no runtime, times a choice on the user's device.
#pragma once

#include <string>

#include "abi/program.h"

namespace canter {

class Stopwatch {
 public:
  Stopwatch() = default;
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  virtual ~Stopwatch() = default;

  // The number of the fastest of `count` programs that have no parameters or results. `name` is all that they depend
  // on besides the device, so an earlier answer may do, and `make` is then not called.
  virtual size_t fastest(const std::string& name, size_t count, const std::function<Program(size_t)>& make) const = 0;
};

}  // namespace canter
