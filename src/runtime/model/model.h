// A bundle that is ready to run.
#pragma once

#include <deque>
#include <span>

#include "canter/canter.h"
#include "runtime/model/bundle.h"
#include "runtime/model/devices.h"
#include "runtime/model/prepared.h"
#include "runtime/model/sizing.h"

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

  const Sizing* sizing() const { return sizing_.get(); }  // Null if its sizes are fixed.

  // The code and the run-time lengths for one call.
  struct Choice {
    // The shape of one of the slots.
    Ints shape(size_t slot) const;

    const Function* bucket;
    Ints lengths;
  };

  // Each throws unless the function takes these.
  Choice choose(std::span<const canter_tensor> arguments, bool need_data = true) const;
  Choice choose(Ints lengths) const;
  // Throws unless these are the chosen tensors. `are_results` says which of the two lists they are.
  void check(const Choice& choice, std::span<const canter_tensor> given, bool are_results, bool need_data = true) const;

  // Takes the next entry, which is for other lengths.
  void add_bucket(std::unique_ptr<Function> bucket);

 private:
  void check_count(size_t given, bool are_results) const;
  void add_ports(const std::vector<Port>& ports, size_t first, const std::vector<Variable>& variables, Access access);

  Entry entry_;
  std::vector<Blob> constants_;
  std::unique_ptr<runtime::Executable> executable_;
  std::unique_ptr<const Sizing> sizing_;
  std::vector<std::unique_ptr<Function>> later_buckets_;
  std::string signature_;
  std::deque<TensorSpec> specs_;  // With -1 for each size that varies.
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
  const std::shared_ptr<PreparedFunctions>& prepared() const { return prepared_; }  // From its own constants.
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
  std::shared_ptr<PreparedFunctions> prepared_;
};

}  // namespace canter::bundle
