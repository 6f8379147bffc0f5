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
  WaveFormer(const Plan& plan, int64_t wave_bytes) : plan_(plan), wave_bytes_(wave_bytes) {}

  // `test_steps` is the length of the condition of the loop that `steps` are the body of, if any.
  void reorder_all(std::vector<Step>& steps, size_t test_steps = 0) const {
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

  int64_t temporary_bytes(const std::set<int>& storages) const {
    int64_t bytes = 0;
    for (const int index : storages) {
      const Storage& storage = plan_.storages[index];
      bytes += storage.kind == Storage::Kind::Temporary ? storage.bytes : 0;
    }
    return bytes;
  }

  void reorder(std::span<Step> steps) const {
    std::vector<Footprint> footprints;
    for (const Step& step : steps) footprints.push_back(may_share_wave(step) ? Footprint(step) : Footprint());
    std::vector<bool> is_placed(steps.size());
    std::vector<size_t> order;
    for (size_t first = 0; first < steps.size(); ++first) {
      if (is_placed[first]) continue;
      order.push_back(first);
      if (!may_share_wave(steps[first])) continue;

      Footprint earlier = footprints[first];  // Of the wave, and of the steps that it has passed over.
      int64_t room = wave_bytes_;
      const size_t end = std::min(steps.size(), first + 1 + kLookahead);
      for (size_t next = first + 1; next < end && may_share_wave(steps[next]); ++next) {
        if (is_placed[next]) continue;
        const int64_t bytes = temporary_bytes(footprints[next].written);
        if (bytes <= room && !footprints[next].conflicts_with(earlier)) {
          room -= bytes;
          is_placed[next] = true;
          steps[next].joins_wave = true;
          order.push_back(next);
        }
        earlier.add(footprints[next]);
      }
    }
    std::vector<Step> ordered;
    for (const size_t index : order) ordered.push_back(std::move(steps[index]));
    std::ranges::move(ordered, steps.begin());
  }

  const Plan& plan_;
  int64_t wave_bytes_;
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

void form_waves(Plan& plan, const Tuning& tuning) {
  if (tuning.wave_bytes > 0) WaveFormer(plan, tuning.wave_bytes).reorder_all(plan.steps);
}

}  // namespace canter::plan
