#include "runtime/vulkan/executable.h"

#include <algorithm>
#include <deque>

#include "runtime/device/memory.h"
#include "runtime/vulkan/buffer.h"
#include "support/error.h"
#include "support/os/interrupt.h"

namespace canter::vulkan {
namespace {

using runtime::Handle;

constexpr uint64_t kMostInFlight = 32;  // Submissions. A run that would be further ahead of the device waits.

// A call's temporaries, in one piece for each segment.
class Temporaries {
 public:
  Temporaries(Context& context, const Program& program) : cuts_(program.arena_cuts) {
    for (size_t i = 0; i <= cuts_.size(); ++i)
      segments_.emplace_back(context, context.heap, (i < cuts_.size() ? cuts_[i] : program.arena_bytes) - start_of(i));
  }

  Piece at(uint64_t offset) const {
    const size_t segment = std::ranges::upper_bound(cuts_, offset) - cuts_.begin();
    return segments_[segment]->after(offset - start_of(segment));
  }

 private:
  uint64_t start_of(size_t segment) const { return segment == 0 ? 0 : cuts_[segment - 1]; }

  const std::vector<uint64_t>& cuts_;
  std::deque<OwnedPiece> segments_;
};

struct Buffers {
  std::span<const Handle> arguments, results;
  const std::vector<std::shared_ptr<runtime::Buffer>>& constants;
  const Temporaries& temporaries;

  // The memory from the address on.
  Piece at(const Address& address) const {
    const auto among = [&](std::span<const Handle> handles) {
      expect(address.index < handles.size(), "a step names one of the program's buffers");
      return Buffer::of(handles[address.index]).piece().after(address.offset);
    };
    switch (address.space) {
      case Space::Argument: return among(arguments);
      case Space::Result: return among(results);
      case Space::Constant: return Buffer::of(constants.at(address.index)->handle()).piece().after(address.offset);
      default: return temporaries.at(address.offset);
    }
  }
};

// The state of one call. It gathers batches, and submits them when the host needs their results, when they
// come to much work, and at the end.
class Run {
 public:
  Run(Context& context, Recording& recording, const Buffers& buffers, StepObserver* observer)
      : context_(context),
        recording_(recording),
        addresses_(recording.control_flow().addresses()),
        buffers_(buffers),
        observer_(observer) {
    for (const Address& address : addresses_) table_.push_back(buffers.at(address).address());
  }

  void launch(const Batch& batch) {
    if (observer_ != nullptr) return launch_timed(batch);
    if (!pending_.empty() && operations_ + batch.operations > kMostOperationsAtOnce) {
      // Staying one submission ahead keeps the device busy, and a long loop open to Ctrl-C.
      const uint64_t earlier = submitted_;
      submit();
      context_.wait(earlier);
    }
    pending_.push_back(&batch);
    operations_ += batch.operations;
  }

  uint32_t read_scalar(uint32_t address, int bytes) {
    uint32_t value = 0;
    fetch(addresses_[address], &value, bytes);
    return value;
  }

  // Results come to the host too, since one may start as an operand. The routine may use the device itself.
  void call_host(const Routine& routine, const RoutineStep& step, uint32_t /*first_address*/) {
    std::vector<Allocation> copies;
    std::vector<void*> pointers;
    for (size_t i = 0; i < step.specs.size(); ++i) {
      pointers.push_back(copies.emplace_back(buffer_bytes(step.specs[i])).data());
      fetch(step.buffers[i], pointers[i], copies[i].size());
    }
    routine(pointers.data());
    const auto lock = context_.lock();
    for (size_t i = step.inputs; i < copies.size(); ++i)
      context_.queue.upload(buffers_.at(step.buffers[i]), pointers[i], copies[i].size());
  }

  runtime::Event finish() {
    submit();
    const auto lock = context_.lock();
    for (Handle result : buffers_.results) Buffer::of(result).mark_written();
    return {context_, context_.queue.latest()};
  }

 private:
  void launch_timed(const Batch& batch) {
    auto lock = context_.lock();
    write_table();
    const std::vector<int64_t> times = recording_.run_timed(batch);
    lock.unlock();
    const int64_t start = monotonic_ns() - times.back();
    for (size_t first = 0, end = 1; end < times.size(); ++end) {
      const bool step_goes_on = end + 1 < times.size() && batch.dispatches[end].first_group != 0;
      if (step_goes_on) continue;
      observer_->on_step(*batch.dispatches[first].step, start + times[first], start + times[end]);
      first = end;
    }
  }

  // The lock is held.
  void write_table() {
    if (wrote_table_ && recording_.table_owner == this) return;
    context_.queue.upload(recording_.table(), table_.data(), table_.size() * sizeof table_[0]);
    recording_.table_owner = this;
    wrote_table_ = true;
  }

  void submit() {
    if (pending_.empty()) return;
    const auto lock = context_.lock();
    write_table();
    submitted_ = recording_.submit(pending_);
    pending_.clear();
    operations_ = 0;
  }

  void fetch(const Address& address, void* to, size_t bytes) {
    submit();
    download(context_, buffers_.at(address), to, bytes);
  }

  Context& context_;
  Recording& recording_;
  const std::vector<Address>& addresses_;
  const Buffers& buffers_;
  StepObserver* observer_;
  std::vector<VkDeviceAddress> table_;
  bool wrote_table_ = false;
  Sequence pending_;
  double operations_ = 0;
  uint64_t submitted_ = 0;
};

}  // namespace

Executable::Executable(runtime::Device& device, Context& context, Program program, const RoutineResolver& resolver,
                       const runtime::ExternalConstants& constants)
    : runtime::Executable(device, std::move(program)),
      context_(context),
      recording_(context, this->program(), resolver) {
  const auto keep = [&](std::span<const std::byte> bytes) {
    device.upload(constants_.emplace_back(device.allocate(bytes.size()))->handle(), bytes.data(), bytes.size());
  };
  std::ranges::for_each(constants, keep);
  for (const auto& bytes : this->program().constants) keep(*bytes);
}

runtime::Event Executable::submit(std::span<const Handle> handles, const runtime::Prepared* /*prepared*/,
                                  StepObserver* observer) const {
  const std::span arguments = handles.first(program().parameters.size());
  const std::span results = handles.last(program().results.size());
  const auto fits = [&](Handle handle, const TensorSpec& spec) {
    const Buffer& buffer = Buffer::of(handle);
    return &buffer.device() == &device() && buffer.size() == buffer_bytes(spec);
  };
  if (!std::ranges::equal(arguments, program().parameters, fits) ||
      !std::ranges::equal(results, program().results, fits))
    fail(ErrorKind::Invalid, "{} was not given the buffers of its {} arguments and {} results", program().name,
         arguments.size(), results.size());
  if (const uint64_t submitted = context_.queue.submitted(); submitted > kMostInFlight)
    context_.wait(submitted - kMostInFlight);

  const Temporaries temporaries(context_, program());
  const Buffers buffers{arguments, results, constants_, temporaries};
  const InterruptScope interrupts(recording_.control_flow().has_loops());
  Run run(context_, recording_, buffers, observer);
  recording_.control_flow().execute(run, interrupts.flag(), observer);
  return run.finish();
}

}  // namespace canter::vulkan
