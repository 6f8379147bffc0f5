// Timing the steps of a run.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "abi/program.h"

namespace canter {

int64_t monotonic_ns();

// Hears of each kernel, copy and routine that has run. Times are from monotonic_ns().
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

// The steps that ran in a stretch of time, on any thread.
struct Trace {
  static constexpr size_t kMostEvents = 500'000;

  // Steps may be gone before the trace is read, so their texts are copied.
  struct Label {
    std::string name;
    std::string source;
  };
  struct Event {
    size_t label;
    int thread;
    int64_t start, end, flops, bytes;
  };

  std::vector<Label> labels;
  std::vector<Event> events;
  size_t steps = 0;  // Including those past kMostEvents, which have no event.
};

// Starts a trace for a host's profiler, or returns false if one is under way.
bool start_trace();
Trace stop_trace();

// What runs report to by default. Null unless a trace is under way, or CANTER_PROFILE names a file to write one to at
// exit.
StepObserver* trace_observer();

}  // namespace canter
