#include "runtime/vulkan/device.h"

#include <cstdlib>

#include "runtime/vulkan/buffer.h"
#include "runtime/vulkan/executable.h"
#include "support/error.h"

namespace canter::vulkan {
namespace {

using runtime::Handle;

runtime::DeviceInfo describe(const Adapter& adapter, size_t index) {
  return {.name = fmt::format("vulkan:{}", index),
          .model = adapter.name,
          .kind = adapter.kind,
          .driver = adapter.driver,
          .memory_bytes = adapter.memory_bytes,
          .gpu = adapter.features,
          .problem = adapter.problem};
}

class Device final : public runtime::Device {
 public:
  Device(const PhysicalDevice& physical, int index)
      : runtime::Device(describe(physical.adapter, index)), context_(physical) {}

  runtime::DeviceStatistics statistics() override {
    const auto lock = context_.lock();
    return {.bytes_in_use = context_.heap.bytes_in_use(),
            .bytes_held = context_.heap.bytes_held(),
            .driver_allocations = context_.heap.allocations(),
            .submissions = context_.queue.submitted(),
            .bytes_uploaded = uploaded_};
  }

  std::shared_ptr<runtime::Buffer> allocate(size_t bytes) override {
    return std::make_shared<Buffer>(*this, context_, bytes);
  }

  void upload(Handle to, const void* from, size_t bytes) override {
    Buffer& target = whole(to, bytes);
    const auto lock = context_.lock();
    context_.queue.upload(target.piece(), from, bytes);
    target.mark_written();
    uploaded_ += bytes;
  }

  void download(Handle from, void* to, size_t bytes) override {
    vulkan::download(context_, whole(from, bytes).piece(), to, bytes);
  }

  void copy(Handle to, Handle from, size_t bytes) override {
    Buffer& target = whole(to, bytes);
    const auto lock = context_.lock();
    context_.queue.copy(target.piece(), whole(from, bytes).piece(), bytes);
    target.mark_written();
  }

  std::unique_ptr<runtime::Executable> load(Program program, const RoutineResolver& resolver,
                                            const runtime::ExternalConstants& constants) override {
    if (const std::string missing = first_missing(program.target, *info().gpu); !missing.empty()) {
      fail(ErrorKind::Unsupported, "{} needs {}, which {} does not offer; use the CPU device", program.name, missing,
           info().model);
    }
    return std::make_unique<Executable>(*this, context_, std::move(program), resolver, constants);
  }

  // A driver's threads must not be at work while the process takes its libraries down.
  void prepare_for_exit() {
    if (context_.is_forked()) return;
    context_.large_reads.drain();
    context_.events.drain();
    try {
      const auto lock = context_.lock();
      context_.queue.finish();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device is lost.
    }
  }

 private:
  Buffer& whole(Handle handle, size_t bytes) {
    Buffer& buffer = Buffer::of(handle);
    expect(&buffer.device() == this && buffer.size() == bytes, "a transfer is of a whole buffer of this device");
    return buffer;
  }

  Context context_;
  uint64_t uploaded_ = 0;  // The context's lock guards it.
};

// Never destroyed, since buffers may be dropped at any point of the process's exit.
struct OpenDevices {
  std::mutex mutex;
  std::map<int, Device> devices;
};

OpenDevices& open_devices() {
  static auto& open = *new OpenDevices;
  return open;
}

void prepare_all_for_exit() {
  for (auto& [index, device] : open_devices().devices) device.prepare_for_exit();
}

}  // namespace

std::vector<runtime::DeviceInfo> list_devices() {
  std::vector<runtime::DeviceInfo> devices;
  for (const PhysicalDevice& device : physical_devices()) devices.push_back(describe(device.adapter, devices.size()));
  return devices;
}

runtime::Device& open_device(int index) {
  const std::vector<PhysicalDevice>& all = physical_devices();
  if (all.empty()) check(VK_ERROR_INCOMPATIBLE_DRIVER, "looking for a Vulkan device");
  if (index < 0 || index >= std::ssize(all))
    fail(ErrorKind::Invalid, "there is no Vulkan device {}, only 0 to {}; see `canter devices`", index, all.size() - 1);
  const Adapter& adapter = all[index].adapter;
  if (!adapter.problem.empty())
    check(VK_ERROR_FEATURE_NOT_PRESENT, fmt::format("{}, since {},", adapter.name, adapter.problem));

  OpenDevices& open = open_devices();
  const std::lock_guard lock(open.mutex);
  const auto [entry, is_new] = open.devices.try_emplace(index, all[index], index);
  // Again for each, so that it runs before any handler that the new device's driver has added.
  if (is_new) std::atexit(prepare_all_for_exit);
  return entry->second;
}

}  // namespace canter::vulkan
