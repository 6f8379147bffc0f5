// Running a loaded executable on each of its devices in this process.
#include <fmt/format.h>

#include <algorithm>
#include <memory_resource>

#include "api/pjrt/buffer.h"
#include "api/pjrt/event.h"
#include "api/pjrt/executable.h"
#include "api/pjrt/table.h"
#include "runtime/collectives/launch.h"
#include "runtime/collectives/ordinal.h"
#include "support/error.h"

namespace canter::pjrt {
namespace {

void check_argument(size_t index, const Buffer& given, const TensorSpec& wanted, const Device& device) {
  if (given.memory()->device != &device) {
    fail(ErrorKind::Invalid, "argument {} is on device {}, but is passed to device {}", index,
         given.memory()->device->id, device.id);
  }
  const TensorSpec& spec = given.spec();
  if (spec.dtype == wanted.dtype && spec.shape == wanted.shape) return;
  fail(ErrorKind::Invalid, "argument {} is {}[{}], but the program takes {}[{}]", index, info(spec.dtype).name,
       fmt::join(spec.shape, ","), info(wanted.dtype).name, fmt::join(wanted.shape, ","));
}

// One device's memory for one run.
class DeviceRun {
 public:
  // Everything that can be is allocated here, so that running out of memory costs the caller no donated buffer.
  DeviceRun(const Compilation& compilation, Device& device, Buffer* const* arguments, std::pmr::memory_resource* lists)
      : compilation_(compilation),
        executable_(compilation.executable_on(device)),
        program_(compilation.program()),
        device_(device),
        arguments_(arguments),
        inputs_(program_.parameters.size(), lists),
        outputs_(program_.results.size(), lists),
        handles_(inputs_.size() + outputs_.size(), lists) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      check_argument(i, *arguments[i], *compilation.signature().parameters[i].spec, device);
      inputs_[i] = arguments[i]->storage();
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (program_.result_aliases[i] < 0) allocate(i);
    }
  }

  void take_donations(const ExecuteOptions* options) {
    for (const int index : program_.donated) {
      if (options == nullptr || std::ranges::count(options->kept_arguments, index) == 0)
        arguments_[index]->delete_storage();
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      // Memory is overwritten only if nobody else holds it: no host view, no other argument and no other run.
      const int alias = program_.result_aliases[i];
      if (alias >= 0 && inputs_[alias].use_count() == 1) outputs_[i] = inputs_[alias];
      if (!outputs_[i]) allocate(i);
    }
  }

  void run() {
    const auto handle = [](const Buffer::Storage& storage) { return storage->handle(); };
    std::ranges::transform(outputs_, std::ranges::transform(inputs_, handles_.begin(), handle).out, handle);
    const DeviceOrdinal ordinal(device_.local_id);
    done_ = executable_.run(handles_);
  }

  const runtime::Event& done() const { return done_; }

  void hand_over(Buffer** results) {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Port& port = compilation_.signature().results[i];
      results[i] = new Buffer(port.spec, device_.memories[port.memory], std::move(outputs_[i]));
    }
  }

 private:
  void allocate(size_t result) {
    outputs_[result] = executable_.device().allocate(buffer_bytes(program_.results[result]));
  }

  const Compilation& compilation_;
  const runtime::Executable& executable_;
  const Program& program_;
  Device& device_;
  Buffer* const* arguments_;
  std::pmr::vector<Buffer::Storage> inputs_, outputs_;
  std::pmr::vector<runtime::Handle> handles_;
  runtime::Event done_;
};

void run_together(const ExecutableHandle& handle, std::span<DeviceRun> runs, const ExecuteOptions* options) {
  std::vector<int> processes;
  std::vector<DeviceRun*> by_device;
  DeviceRun* next = runs.data();
  for (const Device* device : handle.devices) {
    processes.push_back(device->process);
    by_device.push_back(device->is_addressable() ? next++ : nullptr);
  }
  Peers* peers =
      runs.size() < processes.size() && handle.compilation->communicates() ? handle.client->peers.get() : nullptr;
  const auto turn = peers != nullptr ? peers->connect(processes) : std::unique_lock<std::mutex>();
  for (DeviceRun& run : runs) run.take_donations(options);
  Launch(processes, handle.client->process, peers).run([&](int device) { by_device[device]->run(); });
}

}  // namespace

void execute(ExecuteArgs& args) {
  const ExecutableHandle& handle = *args.object;
  const Program& program = handle.compilation->program();
  if (handle.deleted) fail(ErrorKind::Invalid, "{} has been deleted", program.name);
  if (args.device != nullptr && handle.devices.size() > 1) {
    fail(ErrorKind::Unsupported, "{} is for {} devices, and must be started on them all at once", program.name,
         handle.devices.size());
  }
  const std::span<Device* const> devices =
      args.device != nullptr ? std::span<Device* const>(&args.device, 1) : handle.addressable;
  if (args.device_count != devices.size() || args.argument_count != program.parameters.size()) {
    fail(ErrorKind::Invalid, "{} takes {} arguments on {} devices, but was given {} on {}", program.name,
         program.parameters.size(), devices.size(), args.argument_count, args.device_count);
  }
  if (devices.empty()) return;
  std::byte stack[2048];
  std::pmr::monotonic_buffer_resource lists(stack, sizeof stack);
  std::pmr::vector<DeviceRun> runs(&lists);
  runs.reserve(devices.size());
  for (size_t i = 0; i < devices.size(); ++i)
    runs.emplace_back(*handle.compilation, *devices[i], args.arguments[i], &lists);
  if (handle.devices.size() > 1) {
    run_together(handle, runs, args.options);
  } else {
    runs[0].take_donations(args.options);
    runs[0].run();
  }
  for (size_t i = 0; i < runs.size(); ++i) {
    runs[i].hand_over(args.results[i]);
    if (args.done != nullptr) args.done[i] = event_of(runs[i].done());
  }
}

}  // namespace canter::pjrt
