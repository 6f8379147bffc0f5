#include <algorithm>
#include <climits>

#include "compiler/kernel/index.h"
#include "compiler/plan/plan.h"
#include "support/arena.h"

namespace canter::plan {
namespace {

struct Lifetime {
  int first = INT_MAX;
  int last = -1;
};

class Lifetimes {
 public:
  explicit Lifetimes(const Plan& plan) : lifetimes_(plan.storages.size()) { walk(plan.steps); }
  const std::vector<Lifetime>& all() const { return lifetimes_; }

 private:
  void walk(const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      const int start = step.joins_wave ? clock_ : ++clock_;
      const size_t first_touch = touched_.size();
      for (const Slot& slot : step.slots) {
        Lifetime& lifetime = lifetimes_[slot.storage];
        lifetime = {std::min(lifetime.first, start), start};
        touched_.push_back(slot.storage);
      }
      if (step.kind == Step::Kind::Chain) continue;
      for (const std::vector<Step>& body : step.bodies) walk(body);
      if (step.kind != Step::Kind::While) continue;
      // What a loop reads from before it must last for all its iterations.
      for (size_t i = first_touch; i < touched_.size(); ++i) {
        if (Lifetime& lifetime = lifetimes_[touched_[i]]; lifetime.first <= start) lifetime.last = clock_;
      }
    }
  }

  std::vector<Lifetime> lifetimes_;
  std::vector<int> touched_;
  int clock_ = 0;
};

}  // namespace

void lay_out_arena(Plan& plan) {
  const Lifetimes lifetimes(plan);
  std::vector<std::tuple<int, bool, int>> events;  // When, whether it ends, and which storage.
  for (int i = 0; i < std::ssize(plan.storages); ++i) {
    const Lifetime& lifetime = lifetimes.all()[i];
    if (plan.storages[i].kind != Storage::Kind::Temporary || plan.storages[i].bytes == 0 || lifetime.last < 0) continue;
    events.emplace_back(lifetime.first, false, i);
    events.emplace_back(lifetime.last, true, i);
  }
  std::ranges::sort(events);

  Arena arena;
  for (const auto& [when, ends, index] : events) {
    Storage& storage = plan.storages[index];
    const int64_t bytes = kernel::round_up(storage.bytes, 64);
    if (ends) {
      arena.release(storage.offset, bytes);
    } else {
      storage.offset = arena.allocate(bytes);
    }
  }
  plan.arena_bytes = arena.size();
}

}  // namespace canter::plan
