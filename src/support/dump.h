// CANTER_DUMP=DIR: each stage's IR and each pass's time, in a folder for each compiled program.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <string_view>

namespace canter {

class Dump {
 public:
  Dump() = default;                         // Writes nothing.
  explicit Dump(std::string_view program);  // Writes if CANTER_DUMP is set.

  bool enabled() const { return !folder_.empty(); }
  // Runs `work`. If enabled, adds its time to times.txt and writes `print()`, where given, to "NN-name.txt".
  void stage(std::string_view name, const std::function<void()>& work, const std::function<std::string()>& print = {});
  // Writes one more file, if enabled. Any thread may call it.
  void write(std::string_view file, std::string_view text);

 private:
  std::string folder_;
  std::string times_;
  int stages_ = 0;
};

}  // namespace canter
