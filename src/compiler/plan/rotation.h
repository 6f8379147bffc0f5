// Loops whose large carries change places on each trip, without being copied.
#pragma once

#include <map>
#include <vector>

#include "compiler/plan/plan.h"

namespace canter::plan {

// A permutation of storage. What one trip of a loop finds in some storage, the next finds in that storage's successor.
class Rotation {
 public:
  Rotation() = default;
  // The rotation that takes each of the large `carries` to the source that a trip leaves its next value in. Storage
  // from `first_inner` on is the loop's own.
  Rotation(const Plan& plan, const std::vector<int>& carries, const std::vector<int>& sources, int first_inner);

  int period() const { return period_; }
  int after(int storage, int trips) const;
  std::vector<Step> after(std::vector<Step> steps, int trips) const;

 private:
  std::map<int, int> successors_;
  int period_ = 1;
};

// One trip of a loop's period. The body of a rotated While is its first trip, then the condition, then a Case that
// either leaves or goes on in the same way with the next trip.
struct Phase {
  std::vector<Step> trip;
  std::vector<Step> leave;  // Puts the carries back in their own storage, if the loop ends after this trip.
};

// The body of `loop`, which has its condition already, from the phases of its rotation.
std::vector<Step> nest_phases(const Step& loop, const Rotation& rotation, std::vector<Phase> phases);

// The other way. A loop that does not rotate has one phase.
std::vector<Phase> phases_of(const Step& loop);

struct Repetition {
  std::vector<Step> steps;
  int64_t times = 0;
};

// A counted loop without its condition: whole periods of its rotation, and then the trips that are left. None is empty.
std::vector<Repetition> repetitions_of(const Step& loop);

}  // namespace canter::plan
