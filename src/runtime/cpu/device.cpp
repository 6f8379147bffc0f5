#include "runtime/cpu/device.h"

#include <atomic>

#include "runtime/cpu/executable.h"

namespace canter::runtime {
namespace {

class HostBuffer final : public Buffer {
 public:
  HostBuffer(Device& device, Allocation memory)
      : Buffer(device, memory.size(), memory.data()), memory_(std::move(memory)) {}
  HostBuffer(Device& device, void* borrowed, size_t bytes) : Buffer(device, bytes, borrowed) {}

  Event ready() override { return {}; }

  void read_async(Reader reader, Completion done) override {
    reader(static_cast<const std::byte*>(handle()));
    done(nullptr);
  }

 private:
  Allocation memory_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice() : Device({.name = "cpu", .model = "canter-cpu", .kind = "CPU", .shares_host_memory = true}) {}

  DeviceStatistics statistics() override {
    const MemoryUsage usage = memory_usage();
    return {.bytes_in_use = usage.in_use,
            .bytes_held = usage.in_use + usage.pooled,
            .peak_bytes_in_use = usage.peak,
            .bytes_uploaded = uploaded_};
  }

  std::shared_ptr<Buffer> allocate(size_t bytes) override {
    return std::make_shared<HostBuffer>(*this, Allocation(bytes));
  }

  void upload(Handle to, const void* from, size_t bytes) override {
    copy_bytes(to, from, bytes);
    uploaded_ += bytes;
  }

  void download(Handle from, void* to, size_t bytes) override { copy_bytes(to, from, bytes); }
  void copy(Handle to, Handle from, size_t bytes) override { copy_bytes(to, from, bytes); }

  std::unique_ptr<Executable> load(Program program, const RoutineResolver& resolver,
                                   const ExternalConstants& constants) override {
    if (is_gpu_target(program.target)) fail(ErrorKind::Invalid, "{} was compiled for a GPU", program.name);
    return std::make_unique<CpuExecutable>(*this, std::move(program), resolver, constants);
  }

 private:
  std::atomic<uint64_t> uploaded_ = 0;
};

}  // namespace

Device& cpu_device() {
  static auto& device = *new CpuDevice;  // Buffers may be dropped at any point of the process's exit.
  return device;
}

std::shared_ptr<Buffer> borrow_host_memory(const void* data, size_t bytes) {
  return std::make_shared<HostBuffer>(cpu_device(), const_cast<void*>(data), bytes);
}

}  // namespace canter::runtime
