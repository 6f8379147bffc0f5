// Running an invocation on host values.
#pragma once

#include "api/cli/invocation.h"
#include "compiler/driver/compile.h"
#include "runtime/device/memory.h"
#include "runtime/model/devices.h"

namespace canter::cli {

// Compiles the module's one function.
Program compile_function(Module module, CompileOptions options);

// What the environment asks for, for this device.
CompileOptions options_for(runtime::Device& device);

// A function that is ready to run, with buffers for its arguments and results.
class Call {
 public:
  virtual ~Call() = default;

  virtual void run(StepObserver* observer) = 0;
  const std::vector<Type>& result_types() const { return result_types_; }
  // What the last run gave, in the function's own types.
  std::vector<Literal> results() const;

 protected:
  void allocate(const std::vector<Literal>& arguments, std::vector<Type> result_types);
  const std::vector<Allocation>& buffers() const { return buffers_; }  // The arguments, then the results.

 private:
  std::vector<Type> result_types_;
  std::vector<Allocation> buffers_;
};

class CompiledCall : public Call {
 public:
  CompiledCall(Invocation invocation, runtime::Device& device);

  void run(StepObserver* observer) override;

 private:
  std::unique_ptr<runtime::Executable> executable_;
  std::vector<std::shared_ptr<runtime::Buffer>> mirrors_;  // Of the buffers, on a device with memory of its own.
};

// The function's results, from compiled code or from the reference evaluator.
std::vector<Literal> execute(Invocation invocation, bool use_evaluator, runtime::Device& device);

}  // namespace canter::cli
