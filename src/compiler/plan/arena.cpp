#include "compiler/plan/arena.h"

#include <algorithm>
#include <climits>
#include <map>

#include "compiler/kernel/index.h"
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

std::vector<int64_t> lay_out_arena_in_segments(Plan& plan, int64_t segment_bytes) {
  const Lifetimes lifetimes(plan);
  std::vector<std::tuple<int, bool, int>> events;  // When, whether it ends, and which storage.
  for (int i = 0; i < std::ssize(plan.storages); ++i) {
    const Lifetime& lifetime = lifetimes.all()[i];
    if (plan.storages[i].kind != Storage::Kind::Temporary || plan.storages[i].bytes == 0 || lifetime.last < 0) continue;
    events.emplace_back(lifetime.first, false, i);
    events.emplace_back(lifetime.last, true, i);
  }
  std::ranges::sort(events);

  std::vector<Arena> segments(1);
  std::map<int, size_t> segment_of;
  for (const auto& [when, ends, index] : events) {
    Storage& storage = plan.storages[index];
    const int64_t bytes = kernel::round_up(storage.bytes, 64);
    if (ends) {
      segments[segment_of[index]].release(storage.offset, bytes);
      continue;
    }
    const auto has_room = [&](const Arena& arena) { return arena.size() == 0 || arena.fits(bytes, segment_bytes); };
    const size_t segment = segment_of[index] = std::ranges::find_if(segments, has_room) - segments.begin();
    if (segment == segments.size()) segments.emplace_back();
    storage.offset = segments[segment].allocate(bytes);
  }

  std::vector<int64_t> starts;
  plan.arena_bytes = 0;
  for (const Arena& segment : segments) {
    starts.push_back(plan.arena_bytes);
    plan.arena_bytes += segment.size();
  }
  for (const auto& [index, segment] : segment_of) plan.storages[index].offset += starts[segment];
  return {starts.begin() + 1, starts.end()};
}

void lay_out_arena(Plan& plan) { lay_out_arena_in_segments(plan, INT64_MAX); }

}  // namespace canter::plan
