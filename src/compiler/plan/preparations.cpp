// find_preparations(): which of a plan's kernels need to run only once.
#include <algorithm>
#include <map>

#include "compiler/kernel/index.h"
#include "compiler/plan/plan.h"

namespace canter::plan {
namespace {

constexpr int64_t kMostGrowth = 4;  // From what a preparation reads to what it writes.

// For each storage, how many steps may write it.
std::vector<int> count_writers(Plan& plan) {
  std::vector<int> writers(plan.storages.size());
  for_each_step(plan.steps, [&](const Step& step) {
    if (step.kind == Step::Kind::Kernel || step.kind == Step::Kind::Copy) {
      for (const int storage : Footprint(step).written) ++writers[storage];
    } else {
      for (const Slot& slot : step.slots) ++writers[slot.storage];
    }
  });
  return writers;
}

bool is_preparation(const Plan& plan, const Step& step, const std::vector<int>& writers) {
  if (step.kind != Step::Kind::Kernel || step.kernel->in_place) return false;
  const Footprint footprint(step);
  int64_t read = 0;
  int64_t written = 0;
  for (const int index : footprint.touched) {
    const Storage& storage = plan.storages[index];
    const bool writes = footprint.written.contains(index);
    if (writes ? storage.kind != Storage::Kind::Temporary || writers[index] > 1 : !storage.is_frozen) return false;
    (writes ? written : read) += storage.bytes;
  }
  return written > 0 && written <= kMostGrowth * read;
}

}  // namespace

int add_preparation(Plan& plan, Step step, int64_t bytes) {
  const auto number = static_cast<int>(plan.preparations.size());
  plan.storages.push_back({.kind = Storage::Kind::Prepared, .bytes = bytes, .index = number, .is_frozen = true});
  plan.preparations.push_back(std::move(step));
  return static_cast<int>(plan.storages.size()) - 1;
}

void find_preparations(Plan& plan, const Tuning& tuning) {
  const auto is_frozen = [](const Storage& storage) { return storage.is_frozen; };
  if (tuning.prepared_bytes == 0 || std::ranges::none_of(plan.storages, is_frozen)) return;
  const std::vector<int> writers = count_writers(plan);
  std::map<int, Slot> moved;  // A preparation's results lie one after another.
  const auto follow = [&](Slot& slot) {
    if (const auto found = moved.find(slot.storage); found != moved.end())
      slot = {found->second.storage, found->second.offset + slot.offset};
  };
  int64_t room = tuning.prepared_bytes;
  for (Step& step : std::exchange(plan.steps, {})) {
    std::ranges::for_each(step.slots, follow);
    for (std::vector<Step>& body : step.bodies) for_each_slot(body, follow);
    if (room <= 0 || !is_preparation(plan, step, writers)) {
      plan.steps.push_back(std::move(step));
      continue;
    }
    int64_t bytes = 0;
    for (const int storage : Footprint(step).written) {
      moved[storage] = {static_cast<int>(plan.storages.size()), bytes};
      bytes += kernel::round_up(plan.storages[storage].bytes, 64);
    }
    std::ranges::for_each(step.slots, follow);
    add_preparation(plan, std::move(step), bytes);
    room -= bytes;
  }
}

}  // namespace canter::plan
