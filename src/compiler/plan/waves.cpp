// form_waves(): list scheduling. Each wave starts with the first step that is left, and takes those of the next few
// that depend on nothing in between. It runs before the arena is laid out, while only real dependences exist.
#include <algorithm>
#include <span>

#include "compiler/plan/plan.h"

namespace canter::plan {
namespace {

constexpr size_t kLookahead = 32;  // Steps. It also bounds how many results are made early.

// Others wait for all steps before them, and all later ones wait for them.
bool may_share_wave(const Step& step) { return step.kind == Step::Kind::Kernel || step.kind == Step::Kind::Copy; }

class WaveFormer {
 public:
  WaveFormer(const Plan& plan, int64_t wave_bytes)
      : plan_(plan), wave_bytes_(wave_bytes), touched_in_(plan.storages.size()), written_in_(plan.storages.size()) {}

  // `test_steps` is the length of the condition of the loop that `steps` are the body of, if any.
  void reorder_all(std::vector<Step>& steps, size_t test_steps = 0) {
    // phases_of() finds a rotated loop's trip and its test by their places, so the two do not mix.
    const bool is_phase = !steps.empty() && leaves_loop(steps.back());
    const size_t trip_steps = is_phase ? steps.size() - 1 - test_steps : steps.size();
    reorder(std::span(steps).first(trip_steps));
    reorder(std::span(steps).subspan(trip_steps));

    for (Step& step : steps) {
      if (step.kind == Step::Kind::Chain) continue;
      const size_t inner_test_steps = step.kind == Step::Kind::While ? step.bodies[0].size() : test_steps;
      for (std::vector<Step>& body : step.bodies) reorder_all(body, inner_test_steps);
    }
  }

 private:
  static bool leaves_loop(const Step& step) { return step.kind == Step::Kind::Case && step.node->op == Op::While; }

  struct Access {
    int storage;
    bool writes;
  };

  static std::vector<Access> accesses_of(const Step& step) {
    std::vector<Access> accesses;
    if (!may_share_wave(step)) return accesses;
    const Footprint footprint(step);
    for (const int storage : footprint.touched) accesses.push_back({storage, footprint.written.contains(storage)});
    return accesses;
  }

  int64_t temporary_bytes(const std::vector<Access>& accesses) const {
    int64_t bytes = 0;
    for (const auto [index, writes] : accesses) {
      const Storage& storage = plan_.storages[index];
      bytes += writes && storage.kind == Storage::Kind::Temporary ? storage.bytes : 0;
    }
    return bytes;
  }

  // Notes the accesses of a step that is in the present wave, or that the wave has passed over. Returns whether they
  // are independent of all those noted before.
  bool note(const std::vector<Access>& accesses) {
    bool is_independent = true;
    for (const auto [storage, writes] : accesses) {
      is_independent &= (writes ? touched_in_ : written_in_)[storage] != wave_;
      touched_in_[storage] = wave_;
      if (writes) written_in_[storage] = wave_;
    }
    return is_independent;
  }

  void reorder(std::span<Step> steps) {
    std::vector<std::vector<Access>> accesses;
    for (const Step& step : steps) accesses.push_back(accesses_of(step));
    std::vector<bool> is_placed(steps.size());
    std::vector<size_t> order;
    for (size_t first = 0; first < steps.size(); ++first) {
      if (is_placed[first]) continue;
      order.push_back(first);
      if (!may_share_wave(steps[first])) continue;

      ++wave_;
      note(accesses[first]);
      int64_t room = wave_bytes_;
      const size_t end = std::min(steps.size(), first + 1 + kLookahead);
      for (size_t next = first + 1; next < end && may_share_wave(steps[next]); ++next) {
        if (is_placed[next] || !note(accesses[next])) continue;
        if (const int64_t bytes = temporary_bytes(accesses[next]); bytes <= room) {
          room -= bytes;
          is_placed[next] = true;
          steps[next].joins_wave = true;
          order.push_back(next);
        }
      }
    }
    std::vector<Step> ordered;
    for (const size_t index : order) ordered.push_back(std::move(steps[index]));
    std::ranges::move(ordered, steps.begin());
  }

  const Plan& plan_;
  int64_t wave_bytes_;
  int wave_ = 0;
  std::vector<int> touched_in_, written_in_;  // For each storage, the last wave that noted such an access.
};

}  // namespace

Footprint::Footprint(const Step& step) {
  for (const Slot& slot : step.slots) touched.insert(slot.storage);
  if (step.kind == Step::Kind::Copy) {
    written.insert(step.slots[1].storage);
  } else {
    for (const kernel::Store& store : step.kernel->stores) written.insert(step.slots[store.buffer].storage);
  }
}

bool Footprint::conflicts_with(const Footprint& other) const {
  return std::ranges::any_of(touched, [&](int storage) {
    return written.contains(storage) ? other.touched.contains(storage) : other.written.contains(storage);
  });
}

void Footprint::add(const Footprint& other) {
  touched.insert(other.touched.begin(), other.touched.end());
  written.insert(other.written.begin(), other.written.end());
}

void form_waves(Plan& plan, const Tuning& tuning, int threads) {
  // On a CPU, each worker lends a tenth of its cache.
  const int64_t bytes = tuning.wave_bytes > 0 ? tuning.wave_bytes : tuning.chain_tile_bytes / 10 * (threads - 1);
  if (bytes > 0) WaveFormer(plan, bytes).reorder_all(plan.steps);
}

}  // namespace canter::plan
