#include "runtime/cpu/preparation.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <map>
#include <mutex>

#include "runtime/cpu/float_mode.h"
#include "support/error.h"
#include "support/os/memory.h"
#include "support/thread_pool.h"

namespace canter::runtime {
namespace {

using Result = std::shared_ptr<const Allocation>;
using Key = std::pair<uint64_t, uint64_t>;  // A hash of a preparation's code and of what it reads.

Key hash_of(const void* bytes, size_t size) {
  const XXH128_hash_t hash = XXH3_128bits(bytes, size);
  return {hash.low64, hash.high64};
}

// The results that some program holds.
class LiveResults {
 public:
  Result find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = results_.find(key);
    return found == results_.end() ? nullptr : found->second.lock();
  }

  void add(const Key& key, const Result& result) {
    const std::lock_guard lock(mutex_);
    results_[key] = result;
    if (results_.size() < sweep_at_) return;
    std::erase_if(results_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * results_.size() + 1;
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<const Allocation>> results_;
  size_t sweep_at_ = 0;
};

LiveResults& live_results() {
  static auto& results = *new LiveResults;  // Other threads may still run while the process exits.
  return results;
}

class Preparer {
 public:
  Preparer(const Program& program, const PreparationInputs& inputs)
      : program_(program), inputs_(inputs), results_(program.preparations.size()), last_reader_(results_.size()) {}

  Prepared run() && {
    for (size_t i = 0; i < results_.size(); ++i) keys_.push_back(key_of(i));
    find_readers();
    for (size_t i = 0; i < results_.size(); ++i) {
      if (last_reader_[i] == kNobody || results_[i]) continue;
      compute(i);
      for (const Address& address : kernel(i).arguments) {
        if (is_earlier(address, i) && last_reader_[address.index] == i) results_[address.index] = nullptr;
      }
    }
    return std::move(results_);
  }

 private:
  static constexpr size_t kNobody = 0;
  static constexpr size_t kEachRun = SIZE_MAX;

  const KernelStep& kernel(size_t i) const { return std::get<KernelStep>(program_.preparations[i].step.action); }

  static bool is_earlier(const Address& address, size_t i) {
    return address.space == Space::Prepared && address.index < i;
  }

  Key hash_of_code(uint32_t index) const {
    const Bytes& image = program_.code.at(index)->image;
    return hash_of(image.data(), image.size());
  }

  const FrozenArgument& argument(const Address& address) const {
    expect(address.index < inputs_.arguments.size() && inputs_.arguments[address.index].identity != nullptr,
           "the arguments that a preparation reads are frozen");
    return inputs_.arguments[address.index];
  }

  Key identity_of(const Address& address, size_t reader) const {
    const auto pointer = [](const void* place) { return Key(reinterpret_cast<uintptr_t>(place), 0); };
    switch (address.space) {
      case Space::Argument: return pointer(argument(address).identity);
      case Space::Constant: return pointer(inputs_.constants[address.index]);
      case Space::Import: return pointer(inputs_.imports[address.index]);
      case Space::Code: return hash_of_code(address.index);
      default: return is_earlier(address, reader) ? keys_[address.index] : Key();
    }
  }

  Key key_of(size_t i) const {
    std::vector<Key> parts = {hash_of_code(kernel(i).code), {kernel(i).tasks, program_.preparations[i].bytes}};
    for (const Address& address : kernel(i).arguments)
      parts.insert(parts.end(), {identity_of(address, i), {address.offset, 0}});
    return hash_of(parts.data(), parts.size() * sizeof(Key));
  }

  // Takes the results that exist already, and notes who reads each of those that the rest need.
  void find_readers() {
    for_each_step(program_.steps, [&](const Step& step) {
      for (const Address& address : addresses_of(step)) {
        if (address.space == Space::Prepared) last_reader_.at(address.index) = kEachRun;
      }
    });
    for (size_t i = results_.size(); i-- > 0;) {
      if (last_reader_[i] == kNobody) continue;
      results_[i] = live_results().find(keys_[i]);
      if (results_[i]) continue;
      for (const Address& address : kernel(i).arguments) {
        if (is_earlier(address, i)) last_reader_[address.index] = std::max(last_reader_[address.index], i);
      }
    }
  }

  const void* start_of(const Address& address) const {
    switch (address.space) {
      case Space::Argument: return argument(address).handle;
      case Space::Constant: return inputs_.constants[address.index];
      case Space::Import: return inputs_.imports[address.index];
      case Space::Code: return inputs_.code.entry(address.index);
      case Space::Prepared: return results_[address.index]->data();
      default: fail(ErrorKind::Internal, "a preparation names memory that belongs to a run");
    }
  }

  void compute(size_t i) {
    results_[i] = std::make_shared<const Allocation>(program_.preparations[i].bytes);
    std::vector<void*> pointers;
    for (const Address& address : kernel(i).arguments)
      pointers.push_back(static_cast<std::byte*>(const_cast<void*>(start_of(address))) + address.offset);
    const auto function = reinterpret_cast<KernelFunction>(inputs_.code.entry(kernel(i).code));
    parallel_for(kernel(i).tasks, kernel(i).grain, [&](int64_t begin, int64_t end) {
      function(pointers.data(), begin, end, thread_scratch(program_.scratch_bytes));
    });
    live_results().add(keys_[i], results_[i]);
  }

  const Program& program_;
  const PreparationInputs& inputs_;
  Prepared results_;
  std::vector<size_t> last_reader_;  // For each result, the last preparation that will read it.
  std::vector<Key> keys_;
};

}  // namespace

Prepared run_preparations(const Program& program, const PreparationInputs& inputs) {
  const DefaultFloatMode float_mode;
  os::commit_stack();
  return Preparer(program, inputs).run();
}

}  // namespace canter::runtime
