// The pass runner: it times, checks and prints each stage of a compilation, as far as it is asked to.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace canter {

struct StageOptions {
  std::string folder;   // Where each program gets a folder with its IR after each stage. Empty for nowhere.
  bool verify = false;  // Whether to check the IR after each stage.
};

class Dump {
 public:
  // What a stage leaves. Either may be empty.
  struct Output {
    std::function<std::string()> print;
    std::function<void()> verify;  // Throws if the IR is broken.
  };

  Dump() = default;  // Writes and checks nothing.
  Dump(std::string_view program, const StageOptions& options);

  bool enabled() const { return !folder_.empty(); }
  // Runs `work`. If enabled, adds its time to times.txt and prints its output to "NN-name.txt". IR that fails its check
  // is an internal error that names the stage.
  void stage(std::string_view name, const std::function<void()>& work, const Output& output = {});
  // Writes one more file, if enabled. Any thread may call it.
  void write(std::string_view file, std::string_view text);

 private:
  std::string folder_;
  bool verifies_ = false;
  std::string times_;
  int stages_ = 0;
};

}  // namespace canter
