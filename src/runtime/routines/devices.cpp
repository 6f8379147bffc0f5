// The routines of abi/device_routines.h.
#include <algorithm>
#include <cstring>
#include <sstream>

#include "abi/device_routines.h"
#include "runtime/collectives/launch.h"
#include "runtime/routines/routines.h"
#include "support/error.h"

namespace canter {
namespace {

Ints numbers_in(const std::string& config) {
  Ints numbers;
  std::istringstream stream(config);
  for (int64_t number = 0; stream >> number;) numbers.push_back(number);
  expect(!numbers.empty(), "a transfer's config has numbers");
  return numbers;
}

// Inside a program, no type is packed.
size_t bytes_of(const TensorSpec& spec) { return product(spec.shape) * byte_width(spec.dtype); }

// What one device sends and receives: the other ends, and the pieces of its operand and of its result.
struct Part {
  std::vector<std::pair<int, int64_t>> sends, receives;
};

Routine prepare_exchange(const RoutineStep& step) {
  const Ints numbers = numbers_in(step.config);
  const int64_t count = numbers[0];
  std::vector<Part> parts((numbers.size() - 1) / count);
  for (int device = 0; device < std::ssize(parts); ++device) {
    const auto sources = std::span(numbers).subspan(1 + device * count, count);
    const int64_t piece =
        step.name == routine_name::kAllToAll ? std::ranges::find(sources, device) - sources.begin() : 0;
    for (int64_t i = 0; i < count; ++i) {
      parts[device].receives.emplace_back(sources[i], i);
      if (sources[i] >= 0) parts.at(sources[i]).sends.emplace_back(device, piece);
    }
  }
  return [parts, size = bytes_of(step.specs.at(1)) / count](void* const* buffers) {
    const auto [launch, device] = Launch::current();
    expect(launch->device_count() == std::ssize(parts), "a program runs on as many devices as it was compiled for");
    const auto at = [&](int buffer, int64_t piece) { return static_cast<std::byte*>(buffers[buffer]) + piece * size; };
    std::vector<Launch::Transfer> sends;
    std::vector<Launch::Transfer> receives;
    for (const auto& [to, piece] : parts[device].sends) sends.push_back({to, at(0, piece), size});
    for (const auto& [from, piece] : parts[device].receives) {
      if (from >= 0) receives.push_back({from, at(1, piece), size});
      if (from < 0) std::memset(at(1, piece), 0, size);
    }
    launch->exchange(device, sends, receives);
  };
}

Routine prepare_transfer(const RoutineStep& step) {
  return [numbers = numbers_in(step.config), specs = step.specs,
          sends = step.name == routine_name::kEnqueue](void* const* buffers) {
    const auto [launch, device] = Launch::current();
    const bool is_shared = numbers.size() == 1;
    const int own = is_shared ? -1 : device;
    const auto other = static_cast<int>(is_shared ? -1 : numbers.at(1 + device));
    for (size_t i = 0; i < specs.size(); ++i) {
      const std::span bytes(static_cast<std::byte*>(buffers[i]), bytes_of(specs[i]));
      if (!is_shared && other < 0) {
        if (!sends) std::ranges::fill(bytes, std::byte{0});
      } else if (sends) {
        launch->enqueue({numbers[0], own, other}, bytes);
      } else {
        launch->dequeue({numbers[0], other, own}, bytes);
      }
    }
  };
}

}  // namespace

Routine prepare_device_routine(const RoutineStep& step) {
  using namespace routine_name;
  if (step.name == kDeviceNumber) {
    return [](void* const* buffers) { *static_cast<int32_t*>(buffers[0]) = Launch::current().device; };
  }
  if (step.name == kEnqueue || step.name == kDequeue) return prepare_transfer(step);
  return is_exchange(step.name) ? prepare_exchange(step) : nullptr;
}

}  // namespace canter
