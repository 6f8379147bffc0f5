// A program that is ready to run on a Vulkan device.
#pragma once

#include "runtime/vulkan/recording.h"

namespace canter::vulkan {

// A run returns once its work is submitted. It waits only where the host must take part, for a routine, a branch or a
// loop whose length is not known, and when it is far ahead of the device.
class Executable final : public runtime::Executable {
 public:
  Executable(runtime::Device& device, Context& context, Program program, const RoutineResolver& resolver,
             const runtime::ExternalConstants& constants);

 private:
  runtime::Event submit(std::span<const runtime::Handle> handles, const runtime::Prepared* prepared,
                        StepObserver* observer) const override;

  Context& context_;
  std::vector<std::shared_ptr<runtime::Buffer>> constants_;
  mutable Recording recording_;
};

}  // namespace canter::vulkan
