// A bundle that is ready to run.
#pragma once

#include <deque>
#include <span>

#include "canter/canter.h"
#include "runtime/model/bundle.h"
#include "runtime/model/devices.h"

namespace canter::bundle {

// An entry point with its code. The C struct describes the ports that the caller passes.
class Function : public canter_function {
 public:
  Function(Entry entry, Code code, const std::vector<Variable>& variables, const RoutineResolver& resolver,
           runtime::Device& device);
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;
  ~Function() = default;

  // One of the caller's tensors.
  struct Slot {
    size_t port;  // Among the parameters and then the results.
    size_t bytes;
    uintptr_t alignment_mask;
  };
  enum class Access : uint8_t { None, Reads, Writes };

  const Entry& entry() const { return entry_; }
  const runtime::Executable& executable() const { return *executable_; }
  const std::vector<Slot>& slots() const { return slots_; }  // The caller's parameters, and then results.
  Access state_access() const { return access_; }            // To mutable variables.

  bool takes(std::span<const canter_tensor> arguments) const;
  // Throws unless these are the function's tensors. `are_results` says which of the two lists they are.
  void check(std::span<const canter_tensor> given, bool are_results, bool need_data = true) const;

 private:
  void add_ports(const std::vector<Port>& ports, size_t first, const std::vector<Variable>& variables, Access access);

  Entry entry_;
  std::vector<Blob> constants_;
  std::unique_ptr<runtime::Executable> executable_;
  std::vector<canter_tensor> tensors_;
  std::vector<const char*> names_;
  std::vector<int32_t> aliases_;
  std::vector<Slot> slots_;
  Access access_ = Access::None;
};

class Model {
 public:
  // Takes the code of `bundle.variants[variant]`. Every variable's `initial` is in place.
  Model(Bundle bundle, size_t variant, const RoutineResolver& resolver, runtime::Device& device);

  runtime::Device& device() const { return device_; }
  // The runtime::Handle of memory with the variable's initial value: new if it is mutable, and otherwise shared.
  std::shared_ptr<void> instantiate(size_t variable) const;
  const std::deque<Function>& functions() const { return functions_; }
  const std::vector<Variable>& variables() const { return variables_; }
  const std::vector<canter_variable>& variable_views() const { return views_; }

  // The function of this name that takes `arguments`, or without them, the first.
  const Function& find(std::string_view name, std::optional<std::span<const canter_tensor>> arguments) const;
  // Throws unless the function is one of this model's.
  const Function& own(const canter_function* function) const;
  size_t find_variable(std::string_view name) const;

 private:
  runtime::Device& device_;
  std::vector<Variable> variables_;
  std::vector<std::shared_ptr<void>> constants_;  // For each variable; null for a mutable one.
  std::vector<canter_variable> views_;
  std::deque<Function> functions_;
};

}  // namespace canter::bundle
