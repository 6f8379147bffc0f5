// Running an invocation on host values.
#pragma once

#include "cli/invocation.h"
#include "runtime/executable.h"

namespace canter::cli {

// Compiles the module's one function.
Program compile_function(Module module);

// A compiled function with buffers for its arguments and results.
class CompiledCall {
 public:
  explicit CompiledCall(Invocation invocation);

  const Executable& executable() const { return executable_; }
  void run(StepObserver* observer = trace_observer());
  // What the last run gave, in the function's own types.
  std::vector<Literal> results() const;

 private:
  std::vector<Type> result_types_;
  Executable executable_;
  std::vector<Allocation> buffers_;  // The arguments, then the results.
};

// The function's results, from compiled code or from the reference evaluator.
std::vector<Literal> execute(Invocation invocation, bool use_evaluator);

}  // namespace canter::cli
