#include "compiler/plan/rotation.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace canter::plan {
namespace {

constexpr int64_t kWorthRotating = 4096;  // Bytes.

}  // namespace

Rotation::Rotation(const Plan& plan, const std::vector<int>& carries, const std::vector<int>& sources,
                   int first_inner) {
  const auto is_own = [&](int storage) {
    return storage >= first_inner && plan.storages[storage].kind == Storage::Kind::Temporary;
  };
  std::set<int> taken;
  for (size_t i = 0; i < carries.size(); ++i) {
    const bool is_large = plan.storages[carries[i]].bytes >= kWorthRotating;
    if (is_large && taken.insert(sources[i]).second) successors_[carries[i]] = sources[i];
  }
  // Storage can change hands only if the loop may write it, and it is not copied to.
  const auto is_stuck = [&](const auto& entry) { return !is_own(entry.second) && !successors_.contains(entry.second); };
  while (std::erase_if(successors_, is_stuck) > 0) {
  }

  // A carry that is no other's source is free for the temporary at the end of its chain.
  taken.clear();
  for (const auto& [carry, source] : successors_) taken.insert(source);
  for (const int carry : carries) {
    if (!successors_.contains(carry) || taken.contains(carry)) continue;
    int last = carry;
    while (!is_own(last)) last = successors_.at(last);
    successors_[last] = carry;
  }
  for (const auto& [storage, successor] : successors_) {
    int length = 1;
    for (int next = successor; next != storage; next = successors_.at(next)) ++length;
    period_ = static_cast<int>(std::min<int64_t>(std::lcm<int64_t>(period_, length), INT32_MAX));
  }
}

int Rotation::after(int storage, int trips) const {
  for (int i = 0; i < trips && successors_.contains(storage); ++i) storage = successors_.at(storage);
  return storage;
}

std::vector<Step> Rotation::after(std::vector<Step> steps, int trips) const {
  for_each_slot(steps, [&](Slot& slot) { slot.storage = after(slot.storage, trips); });
  return steps;
}

std::vector<Step> nest_phases(const Step& loop, const Rotation& rotation, std::vector<Phase> phases) {
  std::vector<Step> rest = std::move(phases.back().trip);
  for (int i = rotation.period() - 2; i >= 0; --i) {
    std::vector<Step> steps = std::move(phases[i].trip);
    std::ranges::move(rotation.after(loop.bodies[0], i + 1), std::back_inserter(steps));
    steps.push_back({.kind = Step::Kind::Case,
                     .node = loop.node,
                     .slots = {loop.slots[0]},
                     .bytes = 1,
                     .bodies = {std::move(phases[i].leave), std::move(rest)}});
    rest = std::move(steps);
  }
  return rest;
}

std::vector<Phase> phases_of(const Step& loop) {
  std::vector<Phase> phases;
  const std::vector<Step>* steps = &loop.bodies[1];
  while (!steps->empty() && steps->back().kind == Step::Kind::Case && steps->back().node == loop.node) {
    const Step& choice = steps->back();
    phases.push_back({{steps->begin(), steps->end() - 1 - std::ssize(loop.bodies[0])}, choice.bodies[0]});
    steps = &choice.bodies[1];
  }
  phases.push_back({*steps, {}});
  return phases;
}

std::vector<Repetition> repetitions_of(const Step& loop) {
  const std::vector<Phase> phases = phases_of(loop);
  std::vector<Repetition> parts;
  const auto add = [&](int64_t phase_count, int64_t times) {
    if (phase_count == 0 || times == 0) return;
    std::vector<Step> steps;
    for (int64_t i = 0; i < phase_count; ++i) steps.insert(steps.end(), phases[i].trip.begin(), phases[i].trip.end());
    std::ranges::copy(phases[phase_count - 1].leave, std::back_inserter(steps));
    if (!steps.empty()) parts.push_back({std::move(steps), times});
  };
  const int64_t trips = loop.trips.value_or(0);
  add(std::ssize(phases), trips / std::ssize(phases));
  add(trips % std::ssize(phases), 1);
  return parts;
}

}  // namespace canter::plan
