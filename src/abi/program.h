// A compiled program: code, steps and constants. Plain data; schema.h has its form in files.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "support/dtype.h"

namespace canter {

using Bytes = std::vector<std::byte>;

// Runs tasks [begin, end) of a kernel. `scratch` is the calling thread's own, 64-byte aligned. On x86-64, generated
// code follows System V's calling convention on every system.
#ifdef _WIN32
using KernelFunction = void(__attribute__((sysv_abi)) *)(void* const* arguments, int64_t begin, int64_t end,
                                                         void* scratch);
#else
using KernelFunction = void (*)(void* const* arguments, int64_t begin, int64_t end, void* scratch);
#endif

// One position-independent function with its data. It needs no relocation, at any multiple of `alignment`.
struct MachineCode {
  std::string name;
  Bytes image;
  uint32_t entry = 0;
  uint32_t alignment = 64;
};

enum class Space : uint8_t {
  Argument,  // Read only.
  Result,
  Arena,      // Temporaries; `index` is unused.
  Constant,   // Program::constants[index].
  Code,       // The entry of Program::code[index].
  Import,     // The C math function Program::imports[index], such as "sin" or "fmodf".
  Interrupt,  // A byte that becomes non-zero when the run must stop. Native loops poll it and leave.
  Prepared,   // The result of Program::preparations[index].
};

// Where a pointer that a step receives comes from.
struct Address {
  Space space = Space::Arena;
  uint32_t index = 0;
  uint64_t offset = 0;
};

struct TensorSpec {
  DType dtype = DType::F32;
  Ints shape;
};

// The size of a buffer that holds `spec`.
inline size_t buffer_bytes(const TensorSpec& spec) {
  const auto count = static_cast<size_t>(product(spec.shape));
  return is_packed(spec.dtype) ? (count + 1) / 2 : count * byte_width(spec.dtype);
}

struct Step;
using Steps = std::vector<Step>;

constexpr double kOperationsPerThread = 60000;  // Less than this is done sooner than it is handed over.

// On a CPU: calls Program::code[code] as a KernelFunction, for tasks [0, tasks).
struct KernelStep {
  uint32_t code = 0;
  std::vector<Address> arguments;
  int64_t tasks = 1;        // Independent of one another: any split over threads gives the same bits.
  int64_t grain = 1;        // The fewest tasks worth handing to a thread; 0 asks for one even share per thread.
  bool joins_wave = false;  // Whether it may run beside the step before it, and all that that one may run beside.
  int64_t operations = 0;   // Of all its tasks, by which the threads are divided among a wave's kernels.
};

// On a CPU. A GPU copies with shaders.
struct CopyStep {
  Address from, to;
  int64_t bytes = 0;
};

// On a GPU: launches the shader Program::code[code], as shader.h describes.
struct DispatchStep {
  uint32_t code = 0;
  std::vector<Address> buffers;
  int64_t workgroups = 1;
  int64_t most_at_once = 1;   // Workgroups in one dispatch, so that no watchdog resets the device.
  bool needs_barrier = true;  // If not, it may run beside the steps since the last barrier.
  std::array<uint32_t, 2> parameters = {};
  int64_t operations = 0;  // Of all its workgroups, by which submissions are cut. The earliest files have 0.
};

// Calls a routine on the host. routines.h has their names and configs.
struct RoutineStep {
  std::string name;
  std::string config;
  std::vector<Address> buffers;   // The operands, and then the results.
  std::vector<TensorSpec> specs;  // One for each buffer.
  uint32_t inputs = 0;            // How many are operands.
};

// Runs `test`; then, if the byte at `condition` is non-zero, runs `body` and starts again.
struct WhileStep {
  Address condition;
  Steps test, body;
};

struct RepeatStep {
  int64_t trips = 0;
  Steps body;
};

// Runs the branch that the unsigned integer at `index` names, or the last if that is out of range.
struct CaseStep {
  Address index;
  int index_bytes = 4;  // Or 1.
  std::vector<Steps> branches;
};

struct Step {
  std::variant<KernelStep, CopyStep, DispatchStep, RoutineStep, WhileStep, RepeatStep, CaseStep> action;

  // For messages and profiles.
  std::string name;
  std::string source;
  // Estimates of its work.
  int64_t flops = 0;
  int64_t bytes = 0;
};

// On a CPU: a KernelStep that runs only once, such as one that packs a weight. It reads constants, frozen arguments and
// the results of earlier preparations, and writes its own.
struct Preparation {
  Step step;
  uint64_t bytes = 0;
};

// The addresses that the step itself uses, in order.
std::vector<Address> addresses_of(const Step& step);

// Visits each step, and after it those of its bodies.
void for_each_step(const Steps& steps, const std::function<void(const Step&)>& visit);
void for_each_step(Steps& steps, const std::function<void(Step&)>& visit);

// Buffers are row-major. An element takes byte_width() bytes, as in a Literal, except in is_packed() types.
struct Program {
  std::string name;
  std::string target;  // The CPU and features that the code needs.
  std::vector<TensorSpec> parameters;
  std::vector<TensorSpec> results;
  // For each result, -1 or the parameter whose contents it must hold when the steps start. The caller gives that
  // argument's own memory if it was donated, and a copy if not. No step reads such a parameter as an Argument.
  std::vector<int> result_aliases;
  std::vector<int> donated;  // Every parameter that the user donates, aliased or not.

  std::vector<std::shared_ptr<const MachineCode>> code;
  std::vector<std::shared_ptr<const Bytes>> constants;
  std::vector<std::string> imports;
  std::vector<Preparation> preparations;
  Steps steps;
  uint64_t arena_bytes = 0;
  // Ascending offsets that no temporary lies across. A device may keep the segments between them apart.
  std::vector<uint64_t> arena_cuts;
  uint64_t scratch_bytes = 0;  // For each thread.
  std::string annex;           // Whatever the host wants kept with the program.
};

}  // namespace canter
