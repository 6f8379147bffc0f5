// verify(): what the back ends may take for granted about a plan.
#include <algorithm>
#include <map>

#include "compiler/plan/plan.h"

namespace canter::plan {
namespace {

using kernel::Expr;

class Verifier {
 public:
  Verifier(const Plan& plan, bool has_arena) : plan_(plan), has_arena_(has_arena) {}

  void check(const std::vector<Step>& steps) const {
    Footprint wave;
    std::set<int> live;  // All that the wave names.
    for (const Step& step : steps) {
      if (!step.joins_wave) {
        wave = {};
        live.clear();
      }
      for (const Slot& slot : step.slots) {
        expect(slot.storage >= 0 && slot.storage < std::ssize(plan_.storages), "a slot names some storage");
        live.insert(slot.storage);
      }
      if (step.kind == Step::Kind::Kernel) check_kernel(step);
      if (step.kind == Step::Kind::Kernel || step.kind == Step::Kind::Copy) {
        const Footprint own(step);
        expect(std::ranges::none_of(own.written, [&](int storage) { return is_read_only(storage); }),
               "no step writes an argument, a constant or what was prepared");
        expect(!own.conflicts_with(wave), "the steps of a wave are independent");
        wave.add(own);
      } else {
        expect(!step.joins_wave, "only kernels and copies share a wave");
      }
      if (has_arena_) check_disjoint(live);
      for (const std::vector<Step>& body : step.bodies) check(body);
    }
  }

 private:
  bool is_read_only(int storage) const {
    const Storage::Kind kind = plan_.storages[storage].kind;
    return kind == Storage::Kind::Argument || kind == Storage::Kind::Constant || kind == Storage::Kind::Prepared;
  }

  // A load that stays within its declared size is not checked at run time, so that size must be real.
  void check_kernel(const Step& step) const {
    const kernel::Kernel& kernel = *step.kernel;
    expect(kernel.buffer_count == std::ssize(step.slots), "a kernel has a slot for each buffer");
    kernel::verify(kernel);
    for (Expr node : kernel::post_order(roots_of(kernel.stores))) {
      if (!is_load(node)) continue;
      const kernel::LoadView load(node);
      const Slot& slot = step.slots[load.buffer];
      const int64_t bits = node.is(kernel::Kind::LoadNibble) ? 4 : bits_of(node->type);
      expect(slot.offset + load.size * bits / 8 <= plan_.storages[slot.storage].bytes,
             "a load's buffer is in its storage");
    }
  }

  void check_disjoint(const std::set<int>& live) const {
    std::multimap<int64_t, int64_t> ranges;
    for (const int index : live) {
      const Storage& storage = plan_.storages[index];
      if (storage.kind == Storage::Kind::Temporary && storage.bytes > 0) ranges.emplace(storage.offset, storage.bytes);
    }
    int64_t end = 0;
    for (const auto& [offset, bytes] : ranges) {
      expect(offset >= end, "temporaries that are live together do not overlap");
      end = offset + bytes;
    }
    expect(end <= plan_.arena_bytes, "temporaries lie in the arena");
  }

  const Plan& plan_;
  bool has_arena_;
};

}  // namespace

void verify(const Plan& plan, bool has_arena) { Verifier(plan, has_arena).check(plan.steps); }

}  // namespace canter::plan
