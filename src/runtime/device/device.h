// The one interface to every device. Any number of threads may use each of these objects. A device does its work in the
// order that it was asked to, perhaps after the call has returned. tests/cpp/device_test.cpp holds each device to this.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "abi/program.h"
#include "abi/shader.h"
#include "runtime/device/event.h"
#include "runtime/device/memory.h"
#include "runtime/device/profile.h"
#include "runtime/device/routine.h"

namespace canter::runtime {

class Device;

// Names a buffer to its device. Where the device shares the host's memory it is an address, and any address will do.
using Handle = void*;

struct DeviceInfo {
  std::string name;   // As users write it: "cpu" or "vulkan:0".
  std::string model;  // As its maker calls it.
  std::string kind;   // "CPU", "discrete GPU", "integrated GPU", "virtual GPU", "software" or "other".
  std::string driver;
  uint64_t memory_bytes = 0;       // Of its own.
  std::optional<GpuFeatures> gpu;  // If it runs shaders, and not machine code.
  bool shares_host_memory = false;
  std::string problem;  // Why Canter cannot use it, or empty.
};

struct DeviceStatistics {
  uint64_t bytes_in_use = 0;
  uint64_t bytes_held = 0;  // With those that are kept for later buffers.
  std::optional<uint64_t> peak_bytes_in_use;
  std::optional<uint64_t> driver_allocations;
  uint64_t submissions = 0;
  uint64_t bytes_uploaded = 0;  // By upload().
};

// Device memory. It may be dropped while work that uses it is still under way.
class Buffer : public std::enable_shared_from_this<Buffer> {
 public:
  // Is lent all of a buffer's contents in the host's memory: the buffer's own, or a copy.
  using Reader = std::function<void(const std::byte* contents)>;

  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  Device& device() const { return device_; }
  size_t size() const { return size_; }
  Handle handle() const { return handle_; }

  // The end of the last work that writes it, whatever else the device has been given since.
  virtual Event ready() = 0;

  // `write` sets all of the contents, in the host's memory.
  virtual void fill(const std::function<void(std::byte* contents)>& write);
  // Waits for the contents.
  virtual void read(const Reader& reader) const;
  // Does not wait: `reader` and then `done` may be called later, on another thread. The caller must not write the
  // buffer while anyone else holds it.
  virtual void read_async(Reader reader, Completion done) = 0;
  // `source` has the same size, and may be on another device.
  void copy_from(const Buffer& source);

 protected:
  Buffer(Device& device, size_t size, Handle handle) : device_(device), size_(size), handle_(handle) {}

 private:
  Device& device_;
  size_t size_;
  Handle handle_;
};

// An argument whose contents do not change.
struct FrozenArgument {
  Handle handle = nullptr;
  // Stands for the contents. While anything that was prepared from them lives, no other contents may have it.
  const void* identity = nullptr;
};

// The results of a program's preparations.
using Prepared = std::vector<std::shared_ptr<const Allocation>>;

// A program that is ready to run on one device.
class Executable {
 public:
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  const Program& program() const { return program_; }
  Device& device() const { return device_; }

  // `buffers` are the arguments and then the results. Each is aligned for its elements and has the buffer_bytes() of
  // its spec; nothing outside those is touched. A result with an alias is first filled from its argument, unless they
  // are the same memory, which is how the caller donates. Throws Cancelled after Ctrl-C (see support/os/interrupt.h).
  // Without `prepared`, the program's preparations may read no argument.
  Event run(std::span<const Handle> buffers, StepObserver* observer = trace_observer(),
            const Prepared* prepared = nullptr) const;

  // Runs the preparations. There is an item for each argument, and the result may not outlive the executable.
  virtual Prepared prepare(std::span<const FrozenArgument> /*arguments*/) const { return {}; }

 protected:
  Executable(Device& device, Program program) : device_(device), program_(std::move(program)) {}

 private:
  // Runs the steps. There are enough buffers, and the aliased results have their contents.
  virtual Event submit(std::span<const Handle> buffers, const Prepared* prepared, StepObserver* observer) const = 0;

  Device& device_;
  Program program_;
};

// A program's constants, if they are kept outside it for as long as its executable lives.
using ExternalConstants = std::vector<std::span<const std::byte>>;

// A device that is open. It lasts as long as the process.
class Device {
 public:
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  const DeviceInfo& info() const { return info_; }
  virtual DeviceStatistics statistics() = 0;

  // Its contents are undefined.
  virtual std::shared_ptr<Buffer> allocate(size_t bytes) = 0;

  // Each of these moves all `bytes` of a buffer. The host's memory is free for other uses once it returns.
  virtual void upload(Handle to, const void* from, size_t bytes) = 0;
  virtual void download(Handle from, void* to, size_t bytes) = 0;
  virtual void copy(Handle to, Handle from, size_t bytes) = 0;

  // Refuses a program that needs what the device lacks.
  virtual std::unique_ptr<Executable> load(Program program, const RoutineResolver& resolver,
                                           const ExternalConstants& constants) = 0;

 protected:
  explicit Device(DeviceInfo info) : info_(std::move(info)) {}

 private:
  DeviceInfo info_;
};

}  // namespace canter::runtime
