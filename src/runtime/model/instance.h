// A model with mutable state of its own.
#pragma once

#include <mutex>
#include <shared_mutex>

#include "runtime/model/model.h"

namespace canter::bundle {

// canter.h gives each method's contract.
class Instance {
 public:
  explicit Instance(std::shared_ptr<const Model> model);
  // Works on the given buffers, one for each variable, which other instances may have too. The caller must keep a
  // call that writes one apart from the others' calls, and may never change one that is a constant variable.
  Instance(std::shared_ptr<const Model> model, std::span<const std::shared_ptr<runtime::Buffer>> buffers);

  const Model& model() const { return *model_; }

  void call(const Function& function, std::span<const canter_tensor> arguments, std::span<const canter_tensor> results,
            StepObserver* observer = trace_observer());
  // Reads only the tensors' addresses.
  void call_unchecked(const Function::Choice& choice, std::span<const canter_tensor> arguments,
                      std::span<const canter_tensor> results, StepObserver* observer = trace_observer());

  // `arguments` and `results` are memory of the model's device, which the caller has checked. It does not wait.
  void submit(const Function& function, std::span<const std::shared_ptr<runtime::Buffer>> arguments,
              std::span<const std::shared_ptr<runtime::Buffer>> results);

  void read(std::string_view name, const canter_tensor& to);
  void write(std::string_view name, const canter_tensor& from);
  void save(const std::string& path);
  void restore(const std::string& path);

 private:
  using StateLock = std::pair<std::shared_lock<std::shared_mutex>, std::unique_lock<std::shared_mutex>>;

  StateLock lock_for(const Function& function);
  // Fills in the variables among the handles of the function's ports.
  void bind_variables(const Function& function, std::span<runtime::Handle> handles) const;
  size_t checked_variable(std::string_view name, const canter_tensor& tensor) const;

  std::shared_ptr<const Model> model_;
  std::vector<std::shared_ptr<void>> state_;  // The handle of each variable's memory.
  std::shared_ptr<PreparedFunctions> prepared_;
  std::shared_mutex mutex_;  // Guards the contents of the mutable ones.
};

}  // namespace canter::bundle
