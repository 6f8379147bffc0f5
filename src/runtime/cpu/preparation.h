// Runs a program's preparations. Equal ones share their result across the process, so a model's weights are packed once
// however many functions, shapes and buckets use them.
#pragma once

#include "runtime/cpu/loader.h"
#include "runtime/device/device.h"

namespace canter::runtime {

// What a program's preparations may name, apart from one another.
struct PreparationInputs {
  const LoadedCode& code;
  std::span<const std::byte* const> constants;
  std::span<void* const> imports;
  std::span<const FrozenArgument> arguments;
};

// Null for the results that only other preparations read.
Prepared run_preparations(const Program& program, const PreparationInputs& inputs);

}  // namespace canter::runtime
