// A program that is ready to run on the CPU.
#pragma once

#include <mutex>

#include "runtime/cpu/loader.h"
#include "runtime/cpu/wave.h"
#include "runtime/device/control_flow.h"
#include "runtime/device/device.h"
#include "runtime/device/memory.h"

namespace canter::runtime {

// A run ends before run() returns.
class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Device& device, Program program, const RoutineResolver& resolver, const ExternalConstants& constants);

  Prepared prepare(std::span<const FrozenArgument> arguments) const override;

 private:
  class Run;

  struct Wave;

  // A kernel, a copy or a wave of them. Its addresses are in the run's table from `first_pointer` on.
  struct Launch {
    enum class Kind : uint8_t { Nothing, Serial, Parallel, Copy, Wave };

    Kind kind = Kind::Serial;
    uint32_t first_pointer = 0;
    KernelFunction kernel = nullptr;
    int64_t count = 0;  // Tasks, or bytes to copy.
    int64_t grain = 1;
    const Step* step = nullptr;
    std::shared_ptr<Wave> wave;
  };

  struct Wave {
    std::vector<Launch> members;
    WaveLayout layout;
  };

  // An offset from one of the run's bases: null, the arena, the interrupt flag, the arguments, the results and what
  // was prepared.
  struct Pointer {
    uint32_t base = 0;
    uintptr_t offset = 0;
  };

  Event submit(std::span<const Handle> buffers, const Prepared* prepared, StepObserver* observer) const override;
  const Prepared& prepared_from_constants() const;
  Launch launch_for(const Step& step, uint32_t first_pointer) const;
  void add_launch(std::vector<Launch>& launches, const Step& step, uint32_t first_pointer) const;
  Pointer resolve(const Address& address) const;

  LoadedCode code_;
  ControlFlow<Launch> control_flow_;
  std::vector<Allocation> own_constants_;
  std::vector<const std::byte*> constants_;
  std::vector<void*> imports_;
  std::vector<Pointer> pointers_;
  bool may_loop_ = false;
  mutable std::mutex preparing_;
  mutable Prepared from_constants_;
};

}  // namespace canter::runtime
