#include <algorithm>
#include <climits>
#include <map>
#include <set>

#include "kernel/index.h"
#include "plan/plan.h"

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
      const int start = ++clock_;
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

// Best fit, with neighbouring holes joined.
class Arena {
 public:
  int64_t size() const { return size_; }

  int64_t allocate(int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) {
      const bool ends_free = !holes_.empty() && holes_.rbegin()->first + holes_.rbegin()->second == size_;
      const int64_t offset = ends_free ? holes_.rbegin()->first : size_;
      if (ends_free) remove(offset);
      size_ = offset + bytes;
      return offset;
    }
    const auto [room, offset] = *fit;
    remove(offset);
    if (room > bytes) release(offset + bytes, room - bytes);
    return offset;
  }

  void release(int64_t offset, int64_t bytes) {
    if (holes_.contains(offset + bytes)) bytes += remove(offset + bytes);
    const auto before = std::make_reverse_iterator(holes_.lower_bound(offset));
    if (before != holes_.rend() && before->first + before->second == offset) {
      offset = before->first;
      bytes += remove(offset);
    }
    holes_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

 private:
  int64_t remove(int64_t offset) {
    const int64_t bytes = holes_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<int64_t, int64_t> holes_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t size_ = 0;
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
