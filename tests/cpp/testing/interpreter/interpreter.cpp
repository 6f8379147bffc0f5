#include "testing/interpreter/interpreter.h"

#include <algorithm>
#include <cstring>

#include "runtime/device/control_flow.h"
#include "runtime/routines/registry.h"
#include "testing/interpreter/machine.h"

namespace canter::interpreter {
namespace {

constexpr std::byte kGarbage{0xCD};

struct Launch {
  const Step* step;
  uint32_t first_address;
};
using ControlFlow = runtime::ControlFlow<Launch>;

// One run, on copies of the buffers. The regions are those, then the constants, the arena and the table of addresses.
class Run {
 public:
  Run(const Program& program, const ControlFlow& flow, std::span<void* const> buffers, const Device& device,
      Races& races)
      : program_(program), machine_{device, races} {
    for (const auto& code : program.code) modules_.emplace_back(*code);
    std::vector<TensorSpec> specs = program.parameters;
    specs.insert(specs.end(), program.results.begin(), program.results.end());
    for (size_t i = 0; i < specs.size(); ++i) add_region(buffers[i], buffer_bytes(specs[i]));
    for (size_t i = 0; i < program.result_aliases.size(); ++i) {
      if (program.result_aliases[i] >= 0) std::ranges::copy(contents_[program.result_aliases[i]], result(i).begin());
    }
    for (const auto& constant : program.constants) add_region(constant->data(), constant->size());
    add_region(Bytes(program.arena_bytes, kGarbage).data(), program.arena_bytes);
    for (const Address& address : flow.addresses())
      table_.push_back(region_of(address) << kOffsetBits | address.offset);
    add_region(table_.data(), table_.size() * sizeof table_[0]);
  }

  Bytes& result(size_t number) { return contents_[program_.parameters.size() + number]; }

  void launch(const Launch& launch) try {
    const auto& step = std::get<DispatchStep>(launch.step->action);
    if (step.needs_barrier) machine_.wave_start = ++machine_.clock;
    const uint64_t table = (contents_.size() - 1) << kOffsetBits | launch.first_address * sizeof table_[0];
    dispatch(machine_, modules_[step.code], {table, 0, step.parameters}, step.workgroups);
  } catch (const Error& error) {
    fail(error.kind(), "the shader {}: {}", launch.step->name, error.what());
  }

  uint32_t read_scalar(uint32_t address, int bytes) {
    uint32_t value = 0;
    std::memcpy(&value, on_host(address), bytes);
    return value;
  }

  void call_host(const Routine& routine, const RoutineStep& step, uint32_t first_address) {
    std::vector<void*> pointers;
    for (uint32_t i = 0; i < step.buffers.size(); ++i) pointers.push_back(on_host(first_address + i));
    routine(pointers.data());
  }

 private:
  // Narrow elements may be written through their word, and a routine may read a vector past its operand.
  void add_region(const void* contents, size_t size) {
    constexpr size_t kSlack = 64;
    Bytes& bytes = contents_.emplace_back((size + 3) / 4 * 4);
    bytes.reserve(size + kSlack);
    std::copy_n(static_cast<const std::byte*>(contents), size, bytes.begin());
    machine_.regions.emplace_back(bytes, (contents_.size() - 1) << kOffsetBits, false, machine_.races);
  }

  uint64_t region_of(const Address& address) const {
    const size_t first_constant = program_.parameters.size() + program_.results.size();
    switch (address.space) {
      case Space::Argument: return address.index;
      case Space::Result: return program_.parameters.size() + address.index;
      case Space::Constant: return first_constant + address.index;
      default: return first_constant + program_.constants.size();
    }
  }

  // The host waits for the device.
  std::byte* on_host(uint32_t place) {
    machine_.wave_start = ++machine_.clock;
    const uint64_t region = table_[place] >> kOffsetBits;
    return contents_[region].data() + (table_[place] - (region << kOffsetBits));
  }

  const Program& program_;
  Machine machine_;
  std::deque<Module> modules_;
  std::deque<Bytes> contents_;
  std::vector<uint64_t> table_;
};

}  // namespace

void run(const Program& program, std::span<void* const> buffers, const Device& device) {
  if (const std::string missing = first_missing(program.target, device.features); !missing.empty())
    fail(ErrorKind::Unsupported, "the program needs {}", missing);
  const ControlFlow flow(program.steps, prepare_routine, [](auto& launches, const Step& step, uint32_t first_address) {
    launches.push_back({&step, first_address});
  });
  const std::atomic<uint8_t> never_stops = 0;
  Races races;
  for (const bool is_last : {false, true}) {
    Run run(program, flow, buffers, device, races);
    flow.execute(run, never_stops, nullptr);
    if (!is_last && !races.empty()) continue;
    for (size_t i = 0; i < program.results.size(); ++i) {
      auto* result = static_cast<std::byte*>(buffers[program.parameters.size() + i]);
      std::copy_n(run.result(i).begin(), buffer_bytes(program.results[i]), result);
    }
    return;
  }
}

}  // namespace canter::interpreter
