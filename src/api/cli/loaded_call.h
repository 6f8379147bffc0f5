// Running a function of a .canter file.
#pragma once

#include "api/cli/execute.h"
#include "runtime/model/instance.h"

namespace canter::cli {

// Whether the path is meant as a .canter file, by its name or its first bytes.
bool is_compiled_file(const std::string& path);

class LoadedCall : public Call {
 public:
  // Without inputs, the arguments are random if `may_make_up` allows it.
  LoadedCall(const ProgramOptions& options, bool may_make_up);

  void run(StepObserver* observer) override;

 private:
  bundle::Instance instance_;
  const bundle::Function* function_ = nullptr;
  std::deque<Ints> shapes_;
  std::vector<canter_tensor> tensors_;  // For the buffers.
};

}  // namespace canter::cli
