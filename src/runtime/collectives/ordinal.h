// Which of this process's devices a thread works for.
#pragma once

#include <utility>

namespace canter {

// While it lives, the programs that this thread runs are on the device with this number among the process's own.
class DeviceOrdinal {
 public:
  explicit DeviceOrdinal(int ordinal) : outer_(std::exchange(current_, ordinal)) {}
  DeviceOrdinal(const DeviceOrdinal&) = delete;
  DeviceOrdinal& operator=(const DeviceOrdinal&) = delete;
  ~DeviceOrdinal() { current_ = outer_; }

  static int current() { return current_; }

 private:
  static inline thread_local int current_ = 0;
  int outer_;  // A callback may run a program on another device.
};

}  // namespace canter
