// Timing the steps of a run.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "runtime/program.h"

namespace canter {

// Hears of each kernel, copy and routine that has run. Times are nanoseconds on the monotonic clock.
class StepObserver {
 public:
  virtual ~StepObserver() = default;
  virtual void on_step(const Step& step, int64_t start, int64_t end) = 0;
};

struct StepTime {
  const Step* step = nullptr;  // In the executable's program.
  int64_t calls = 0;
  int64_t nanoseconds = 0;  // Of all the calls.
};

// Adds up each step's time over any number of runs, made one at a time.
class Profile : public StepObserver {
 public:
  void on_step(const Step& step, int64_t start, int64_t end) override;
  // In the order that they first ran.
  const std::vector<StepTime>& steps() const { return steps_; }

 private:
  std::vector<StepTime> steps_;
  std::unordered_map<const Step*, size_t> places_;
};

// Null, unless CANTER_PROFILE names a file: then the observer that writes a Perfetto trace there at exit.
StepObserver* trace_observer();

}  // namespace canter
