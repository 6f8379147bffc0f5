#include "runtime/cpu/executable.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "runtime/cpu/float_mode.h"
#include "runtime/cpu/preparation.h"
#include "support/error.h"
#include "support/os/interrupt.h"
#include "support/os/memory.h"
#include "support/thread_pool.h"

namespace canter::runtime {
namespace {

enum Base : uint8_t { kAbsolute, kArena, kInterrupt, kFirstArgument };

constexpr size_t kStackFrameBytes = 8192;
constexpr int64_t kLargestSerialCopy = 128 << 10;
constexpr size_t kLongestWave = 64;  // Steps. A longer one runs in parts.

}  // namespace

// The state of one call.
class CpuExecutable::Run {
 public:
  Run(void* const* pointers, size_t scratch_bytes, StepObserver* observer)
      : pointers_(pointers),
        scratch_(thread_scratch(scratch_bytes)),
        scratch_bytes_(scratch_bytes),
        observer_(observer) {}

  void launch(const Launch& launch) const {
    if (observer_ == nullptr) [[likely]]
      return perform(launch);
    // A profile has each step's own time, so its waves run a step at a time.
    for (const Launch& each : launch.wave ? std::span<const Launch>(launch.wave->members) : std::span(&launch, 1)) {
      const int64_t start = monotonic_ns();
      perform(each);
      observer_->on_step(*each.step, start, monotonic_ns());
    }
  }

  uint32_t read_scalar(uint32_t address, int bytes) const {
    const void* place = pointers_[address];
    return bytes == 1 ? *static_cast<const uint8_t*>(place) : *static_cast<const uint32_t*>(place);
  }

  void call_host(const Routine& routine, const RoutineStep& /*step*/, uint32_t first_address) {
    routine(pointers_ + first_address);
    scratch_ = thread_scratch(scratch_bytes_);  // The routine may have asked for more, which moves it.
  }

 private:
  void perform(const Launch& launch) const {
    void* const* pointers = pointers_ + launch.first_pointer;
    switch (launch.kind) {
      case Launch::Kind::Nothing: return;
      case Launch::Kind::Serial: return launch.kernel(pointers, 0, launch.count, scratch_);
      case Launch::Kind::Parallel: return share_out(launch, pointers);
      case Launch::Kind::Copy: return copy(pointers[1], pointers[0], launch.count);
      case Launch::Kind::Wave: return perform_together(*launch.wave);
    }
  }

  void perform_together(const Wave& wave) const {
    for (const size_t member : wave.layout.alone) perform(wave.members[member]);
    parallel_for(wave.layout.units, 1, [&](int64_t begin, int64_t end) {
      std::byte* scratch = thread_scratch(scratch_bytes_);
      for (const WaveLayout::Part& part : wave.layout.parts) {
        const Launch& launch = wave.members[part.member];
        const int64_t first = part.tasks_before(begin);
        const int64_t limit = part.tasks_before(end);
        if (first < limit) launch.kernel(pointers_ + launch.first_pointer, first, limit, scratch);
      }
    });
  }

  void share_out(const Launch& launch, void* const* pointers) const {
    parallel_for(launch.count, launch.grain,
                 [kernel = launch.kernel, pointers, bytes = scratch_bytes_](int64_t begin, int64_t end) {
                   kernel(pointers, begin, end, thread_scratch(bytes));
                 });
  }

  static void copy(void* to, const void* from, int64_t bytes) {
    if (to == from) return;
    if (bytes <= kLargestSerialCopy) {
      std::memcpy(to, from, bytes);
    } else {
      copy_bytes(to, from, bytes);
    }
  }

  void* const* pointers_;
  std::byte* scratch_;
  size_t scratch_bytes_;
  StepObserver* observer_;
};

CpuExecutable::CpuExecutable(Device& device, Program program, const RoutineResolver& resolver,
                             const ExternalConstants& constants)
    : Executable(device, std::move(program)),
      code_(this->program().code),
      control_flow_(this->program().steps, resolver, std::bind_front(&CpuExecutable::add_launch, this)) {
  std::set<size_t> read_by_runs;  // These constants are worth an aligned copy.
  for (const Address& address : control_flow_.addresses()) {
    if (address.space == Space::Constant) read_by_runs.insert(address.index);
  }
  for (const std::span<const std::byte> bytes : constants) constants_.push_back(bytes.data());
  for (const auto& bytes : this->program().constants) {
    if (!read_by_runs.contains(constants_.size())) {
      constants_.push_back(bytes->data());
      continue;
    }
    std::byte* aligned = own_constants_.emplace_back(bytes->size()).data();
    copy_bytes(aligned, bytes->data(), bytes->size());
    constants_.push_back(aligned);
  }
  for (const std::string& name : this->program().imports) imports_.push_back(find_import(name));
  for (const Address& address : control_flow_.addresses()) pointers_.push_back(resolve(address));
  const bool has_native_loops = std::ranges::count(pointers_, kInterrupt, &Pointer::base) > 0;
  may_loop_ = control_flow_.has_loops() || has_native_loops;
}

CpuExecutable::Launch CpuExecutable::launch_for(const Step& step, uint32_t first_pointer) const {
  if (const auto* copy = std::get_if<CopyStep>(&step.action))
    return {.kind = Launch::Kind::Copy, .first_pointer = first_pointer, .count = copy->bytes, .step = &step};
  const auto& kernel = std::get<KernelStep>(step.action);
  if (kernel.tasks <= 0) return {.kind = Launch::Kind::Nothing, .step = &step};
  const bool is_serial = kernel.tasks <= std::max<int64_t>(kernel.grain, 1) || thread_count() == 1;
  return {.kind = is_serial ? Launch::Kind::Serial : Launch::Kind::Parallel,
          .first_pointer = first_pointer,
          .kernel = reinterpret_cast<KernelFunction>(code_.entry(kernel.code)),
          .count = kernel.tasks,
          .grain = kernel.grain,
          .step = &step};
}

void CpuExecutable::add_launch(std::vector<Launch>& launches, const Step& step, uint32_t first_pointer) const {
  const auto* kernel = std::get_if<KernelStep>(&step.action);
  const bool has_room =
      !launches.empty() && (!launches.back().wave || launches.back().wave->members.size() < kLongestWave);
  if (kernel == nullptr || !kernel->joins_wave || !has_room || thread_count() == 1)
    return launches.push_back(launch_for(step, first_pointer));

  Launch& last = launches.back();
  if (!last.wave) last = {.kind = Launch::Kind::Wave, .wave = std::make_shared<Wave>(Wave{{last}})};
  last.wave->members.push_back(launch_for(step, first_pointer));
  std::vector<const KernelStep*> kernels;
  for (const Launch& member : last.wave->members) kernels.push_back(std::get_if<KernelStep>(&member.step->action));
  last.wave->layout = lay_out_wave(kernels, thread_count());
}

CpuExecutable::Pointer CpuExecutable::resolve(const Address& address) const {
  const auto absolute = [&](const void* start) {
    return Pointer{kAbsolute, reinterpret_cast<uintptr_t>(start) + address.offset};
  };
  const auto parameters = static_cast<uint32_t>(program().parameters.size());
  switch (address.space) {
    case Space::Argument:
      expect(address.index < parameters, "a step names one of the program's parameters");
      return {kFirstArgument + address.index, address.offset};
    case Space::Result:
      expect(address.index < program().results.size(), "a step names one of the program's results");
      return {kFirstArgument + parameters + address.index, address.offset};
    case Space::Arena: return {kArena, address.offset};
    case Space::Constant: return absolute(constants_.at(address.index));
    case Space::Code: return absolute(code_.entry(address.index));
    case Space::Import: return absolute(imports_.at(address.index));
    case Space::Interrupt: return {kInterrupt, 0};
    case Space::Prepared:
      expect(address.index < program().preparations.size(), "a step names one of the program's preparations");
      return {kFirstArgument + parameters + static_cast<uint32_t>(program().results.size()) + address.index,
              address.offset};
  }
  fail(ErrorKind::Internal, "a step has an address in an unknown space");
}

Prepared CpuExecutable::prepare(std::span<const FrozenArgument> arguments) const {
  return run_preparations(program(), {code_, constants_, imports_, arguments});
}

const Prepared& CpuExecutable::prepared_from_constants() const {
  const std::lock_guard lock(preparing_);
  if (from_constants_.empty()) from_constants_ = prepare({});
  return from_constants_;
}

Event CpuExecutable::submit(std::span<const Handle> buffers, const Prepared* prepared, StepObserver* observer) const {
  const size_t prepared_count = program().preparations.size();
  if (prepared_count > 0 && prepared == nullptr) prepared = &prepared_from_constants();

  // One frame holds the arena, the bases and the pointer table. Small programs keep it on the stack.
  const size_t arena_bytes = round_up(program().arena_bytes, kAlignment) + kAlignment;
  const size_t base_count = kFirstArgument + buffers.size() + prepared_count;
  const size_t frame_bytes = arena_bytes + (base_count + pointers_.size()) * sizeof(void*);
  alignas(kAlignment) std::byte stack_frame[kStackFrameBytes];
  const Allocation heap_frame =
      frame_bytes > kStackFrameBytes ? Allocation(frame_bytes, Allocation::Lifetime::Brief) : Allocation();
  std::byte* frame = frame_bytes > kStackFrameBytes ? heap_frame.data() : stack_frame;

  const InterruptScope interrupts(may_loop_);
  auto* bases = reinterpret_cast<const void**>(frame + arena_bytes);
  bases[kAbsolute] = nullptr;
  bases[kArena] = frame;
  bases[kInterrupt] = &interrupts.flag();
  const void** prepared_bases = std::ranges::copy(buffers, bases + kFirstArgument).out;
  for (size_t i = 0; i < prepared_count; ++i) prepared_bases[i] = (*prepared)[i] ? (*prepared)[i]->data() : nullptr;
  auto* table = reinterpret_cast<void**>(frame + arena_bytes) + base_count;
  for (size_t i = 0; i < pointers_.size(); ++i) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    table[i] = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(bases[pointers_[i].base]) + pointers_[i].offset);
  }

  const DefaultFloatMode float_mode;
  os::commit_stack();
  Run run(table, program().scratch_bytes, observer);
  control_flow_.execute(run, interrupts.flag(), observer);
  return {};
}

}  // namespace canter::runtime
