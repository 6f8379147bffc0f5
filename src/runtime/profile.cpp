#include "runtime/profile.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/file.h"

namespace canter {
namespace {

constexpr size_t kMostEvents = 500'000;

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// Collects events in Chrome's trace format.
class Trace : public StepObserver {
 public:
  explicit Trace(std::string path) : path_(std::move(path)) {}

  void on_step(const Step& step, int64_t start, int64_t end) override {
    const std::scoped_lock lock(mutex_);
    if (++count_ > kMostEvents) return;
    const std::string& name = step.name.empty() ? "copy" : step.name;
    const auto [label, added] = labels_.try_emplace(name + '\n' + step.source, texts_.size());
    if (added) texts_.emplace_back(name, step.source);
    thread_local const int thread = gettid();
    events_.push_back({label->second, thread, start, end, step.flops, step.bytes});
  }

  void write() {
    if (getpid() != process_) return;
    const std::scoped_lock lock(mutex_);
    std::string text = R"({"displayTimeUnit":"ns","traceEvents":[)";
    for (const Event& event : events_) {
      const auto time = static_cast<double>(std::max<int64_t>(event.end - event.start, 1));
      text += fmt::format(R"({}{{"ph":"X","name":{},"pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},)"
                          R"("args":{{"source":{},"GFLOP/s":{:.2f},"GB/s":{:.2f}}}}})",
                          &event == events_.data() ? "\n" : ",\n", json_string(texts_[event.label].first), process_,
                          event.thread, static_cast<double>(event.start - events_[0].start) / 1e3, time / 1e3,
                          json_string(texts_[event.label].second), static_cast<double>(event.flops) / time,
                          static_cast<double>(event.bytes) / time);
    }
    write_file(path_, text + "\n]}\n");
    if (count_ > kMostEvents) {
      fmt::print(stderr, "canter: {} holds the first {} of {} steps\n", path_, kMostEvents, count_);
    }
  }

 private:
  struct Event {
    size_t label;
    int thread;
    int64_t start, end, flops, bytes;
  };

  std::string path_;
  int process_ = getpid();
  std::mutex mutex_;
  size_t count_ = 0;
  std::vector<Event> events_;
  std::vector<std::pair<std::string, std::string>> texts_;  // Names and sources; steps may not last until exit.
  std::unordered_map<std::string, size_t> labels_;
};

void write_trace() {
  try {
    static_cast<Trace*>(trace_observer())->write();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "canter: CANTER_PROFILE: %s\n", error.what());
  }
}

}  // namespace

void Profile::on_step(const Step& step, int64_t start, int64_t end) {
  const auto [place, added] = places_.try_emplace(&step, steps_.size());
  if (added) steps_.push_back({.step = &step});
  ++steps_[place->second].calls;
  steps_[place->second].nanoseconds += end - start;
}

StepObserver* trace_observer() {
  static Trace* const trace = []() -> Trace* {
    const char* path = std::getenv("CANTER_PROFILE");
    if (path == nullptr || *path == 0) return nullptr;
    std::atexit(write_trace);
    return new Trace(path);
  }();
  return trace;
}

}  // namespace canter
