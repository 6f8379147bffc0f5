#include "runtime/model/instance.h"

#include <algorithm>
#include <memory_resource>
#include <mutex>

#include "runtime/device/memory.h"
#include "runtime/model/safetensors.h"
#include "runtime/model/tensor.h"
#include "support/error.h"

namespace canter::bundle {
namespace {

runtime::Event run_prepared(const Function& function, std::span<const runtime::Handle> handles,
                            PreparedFunctions& functions, StepObserver* observer) {
  const runtime::Executable& executable = function.executable();
  const bool prepares = !executable.program().preparations.empty();
  return executable.run(handles, observer, prepares ? &functions.of(function.entry(), executable) : nullptr);
}

// The addresses that one call runs on. They are the caller's own, but for a tensor that is misaligned for its type,
// and an argument that a result would overwrite: those are staged in a buffer of the device's. On a device with memory
// of its own, all are. So is one that must be padded to its bucket's sizes.
class Frame {
 public:
  Frame(const Function::Choice& choice, std::span<const canter_tensor> arguments,
        std::span<const canter_tensor> results)
      : function_(*choice.bucket),
        lengths_(choice.lengths),
        device_(function_.executable().device()),
        shares_memory_(device_.info().shares_host_memory),
        parameter_ports_(function_.entry().parameters.size()) {
    pointers_.resize(parameter_ports_ + function_.entry().results.size());
    place_results(results);
    place_arguments(arguments, results);
  }

  std::span<runtime::Handle> handles() { return pointers_; }

  void run(PreparedFunctions& functions, StepObserver* observer) {
    if (const Sizing* sizing = function_.sizing()) {
      const std::vector<int32_t> table = sizing->table(lengths_);
      const size_t bytes = table.size() * sizeof(int32_t);
      device_.upload(*pointers_.insert(pointers_.begin() + parameter_ports_, stage(bytes).handle()), table.data(),
                     bytes);
    }
    const runtime::Event done = run_prepared(function_, pointers_, functions, observer);
    for (const Staged& it : staged_) {
      if (it.result == nullptr) continue;
      if (it.padding) {
        it.buffer->read([&](const std::byte* contents) { it.padding->trim(contents, it.result); });
      } else {
        device_.download(it.buffer->handle(), it.result, it.buffer->size());
      }
    }
    done.wait();
  }

 private:
  struct Range {
    uintptr_t begin, end;
    size_t result;
  };

  struct Staged {
    std::shared_ptr<runtime::Buffer> buffer;
    void* result;  // To copy it to, or null.
    std::optional<Padding> padding;
  };

  runtime::Buffer& stage(size_t bytes, void* result = nullptr, std::optional<Padding> padding = std::nullopt) {
    return *staged_.emplace_back(Staged{device_.allocate(bytes), result, std::move(padding)}).buffer;
  }

  // Nothing if the caller's tensor is just what the code takes.
  std::optional<Padding> padding_of(const Function::Slot& slot) const {
    if (function_.sizing() == nullptr) return std::nullopt;
    std::optional<Padding> padding = function_.sizing()->padding(slot.port, lengths_);
    return padding && padding->is_empty() ? std::nullopt : padding;
  }

  void place_results(std::span<const canter_tensor> results) {
    written_.reserve(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const Function::Slot& slot = function_.slots()[function_.parameter_count + i];
      const std::optional<Padding> padding = padding_of(slot);
      const size_t bytes = padding ? padding->dense_bytes() : slot.bytes;
      const auto begin = reinterpret_cast<uintptr_t>(results[i].data);
      const bool is_direct = shares_memory_ && !padding && (begin & slot.alignment_mask) == 0;
      pointers_[slot.port] = is_direct ? results[i].data : stage(slot.bytes, results[i].data, padding).handle();
      if (bytes > 0) written_.push_back({begin, begin + bytes, i});
    }
    std::ranges::sort(written_, {}, &Range::begin);
    const auto clash =
        std::ranges::adjacent_find(written_, [](const Range& a, const Range& b) { return a.end > b.begin; });
    if (clash != written_.end()) {
      fail(ErrorKind::Invalid, "results {} and {} of {} overlap", clash[0].result, clash[1].result, function_.name);
    }
  }

  void place_arguments(std::span<const canter_tensor> arguments, std::span<const canter_tensor> results) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Function::Slot& slot = function_.slots()[i];
      void* data = arguments[i].data;
      const auto begin = reinterpret_cast<uintptr_t>(data);
      const auto next = std::ranges::upper_bound(written_, begin, {}, &Range::end);
      const bool overlaps = next != written_.end() && next->begin < begin + slot.bytes;
      const bool donated =
          overlaps && results[next->result].data == data && function_.result_aliases[next->result] == i;
      if (const std::optional<Padding> padding = padding_of(slot)) {
        runtime::Buffer& buffer = stage(slot.bytes);
        buffer.fill([&](std::byte* contents) { padding->spread(arguments[i].data, contents); });
        data = buffer.handle();
      } else if (!shares_memory_ || (overlaps && !donated) || (begin & slot.alignment_mask) != 0) {
        data = stage(slot.bytes).handle();
        device_.upload(data, arguments[i].data, slot.bytes);
      }
      pointers_[slot.port] = data;
    }
  }

  const Function& function_;
  const Ints& lengths_;
  runtime::Device& device_;
  bool shares_memory_;
  size_t parameter_ports_;
  std::byte stack_[4096];
  std::pmr::monotonic_buffer_resource lists_{stack_, sizeof stack_};
  std::pmr::vector<void*> pointers_{&lists_};
  std::pmr::vector<Range> written_{&lists_};
  std::vector<Staged> staged_;
};

}  // namespace

Instance::Instance(std::shared_ptr<const Model> model) : model_(std::move(model)), prepared_(model_->prepared()) {
  for (size_t i = 0; i < model_->variables().size(); ++i) state_.push_back(model_->instantiate(i));
}

Instance::Instance(std::shared_ptr<const Model> model, std::span<const std::shared_ptr<runtime::Buffer>> buffers)
    : model_(std::move(model)) {
  const std::vector<Variable>& variables = model_->variables();
  if (buffers.size() != variables.size()) {
    fail(ErrorKind::Invalid, "the program has {} variables, but was given {} buffers", variables.size(),
         buffers.size());
  }
  std::vector<runtime::FrozenArgument> frozen;
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (&buffers[i]->device() != &model_->device() || buffers[i]->size() != buffer_bytes(variables[i].spec)) {
      fail(ErrorKind::Invalid, "the buffer for the variable '{}' has another size or device", variables[i].name);
    }
    state_.emplace_back(buffers[i], buffers[i]->handle());
    frozen.push_back({buffers[i]->handle(), buffers[i].get()});
  }
  prepared_ = std::make_shared<PreparedFunctions>(std::move(frozen));
}

void Instance::call(const Function& function, std::span<const canter_tensor> arguments,
                    std::span<const canter_tensor> results, StepObserver* observer) {
  const Function::Choice choice = function.choose(arguments);
  function.check(choice, results, true);
  call_unchecked(choice, arguments, results, observer);
}

void Instance::call_unchecked(const Function::Choice& choice, std::span<const canter_tensor> arguments,
                              std::span<const canter_tensor> results, StepObserver* observer) {
  const Function& function = *choice.bucket;
  Frame frame(choice, arguments, results);
  const StateLock lock = lock_for(function);
  if (!state_.empty()) bind_variables(function, frame.handles());
  frame.run(*prepared_, observer);
}

void Instance::submit(const Function& function, std::span<const std::shared_ptr<runtime::Buffer>> arguments,
                      std::span<const std::shared_ptr<runtime::Buffer>> results) {
  std::vector<runtime::Handle> handles(function.entry().parameters.size() + function.entry().results.size());
  auto slot = function.slots().begin();
  for (const auto buffers : {arguments, results}) {
    for (const auto& buffer : buffers) handles[slot++->port] = buffer->handle();
  }
  const StateLock lock = lock_for(function);
  bind_variables(function, handles);
  run_prepared(function, handles, *prepared_, trace_observer());
}

Instance::StateLock Instance::lock_for(const Function& function) {
  StateLock lock;
  if (function.state_access() == Function::Access::Reads) lock.first = std::shared_lock(mutex_);
  if (function.state_access() == Function::Access::Writes) lock.second = std::unique_lock(mutex_);
  return lock;
}

void Instance::bind_variables(const Function& function, std::span<runtime::Handle> handles) const {
  auto handle = handles.begin();
  for (const std::vector<Port>* ports : {&function.entry().parameters, &function.entry().results}) {
    for (const Port& port : *ports) {
      if (port.variable != kFromCaller) *handle = state_[port.variable].get();
      ++handle;
    }
  }
}

size_t Instance::checked_variable(std::string_view name, const canter_tensor& tensor) const {
  const size_t index = model_->find_variable(name);
  const TensorSpec& spec = model_->variables()[index].spec;
  if (!same_type(tensor, tensor_of(spec)) || (tensor.data == nullptr && buffer_bytes(spec) > 0)) {
    refuse_tensor(fmt::format("the tensor for the variable '{}'", name), tensor, tensor_of(spec));
  }
  return index;
}

void Instance::read(std::string_view name, const canter_tensor& to) {
  const size_t index = checked_variable(name, to);
  const std::shared_lock lock(mutex_);
  model_->device().download(state_[index].get(), to.data, buffer_bytes(model_->variables()[index].spec));
}

void Instance::write(std::string_view name, const canter_tensor& from) {
  const size_t index = checked_variable(name, from);
  const Variable& variable = model_->variables()[index];
  if (!variable.is_mutable) fail(ErrorKind::Invalid, "the variable '{}' is constant", name);
  const std::unique_lock lock(mutex_);
  model_->device().upload(state_[index].get(), from.data, buffer_bytes(variable.spec));
}

void Instance::save(const std::string& path) {
  std::vector<NamedTensor> tensors;
  std::vector<Allocation> copies;
  const std::shared_lock lock(mutex_);
  for (size_t i = 0; i < state_.size(); ++i) {
    const Variable& variable = model_->variables()[i];
    if (!variable.is_mutable) continue;
    auto* data = static_cast<std::byte*>(state_[i].get());
    if (!model_->device().info().shares_host_memory) {
      data = copies.emplace_back(buffer_bytes(variable.spec)).data();
      model_->device().download(state_[i].get(), data, copies.back().size());
    }
    tensors.push_back({variable.name, variable.spec, data});
  }
  write_safetensors(path, std::move(tensors));
}

void Instance::restore(const std::string& path) {
  const Safetensors file(path);
  std::vector<std::pair<void*, Blob>> copies;
  for (size_t i = 0; i < state_.size(); ++i) {
    const Variable& variable = model_->variables()[i];
    if (variable.is_mutable) copies.emplace_back(state_[i].get(), file.tensor(variable.name, variable.spec));
  }
  const std::unique_lock lock(mutex_);
  for (const auto& [to, from] : copies) model_->device().upload(to, from.bytes.data(), from.bytes.size());
}

}  // namespace canter::bundle
