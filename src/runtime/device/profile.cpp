#include "runtime/device/profile.h"

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "support/error.h"
#include "support/file.h"
#include "support/os/process.h"
#include "support/settings.h"

namespace canter {
namespace {

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string to_chrome_json(const Trace& trace) {
  std::string text = R"({"displayTimeUnit":"ns","traceEvents":[)";
  const int process = os::process_id();
  for (const Trace::Event& event : trace.events) {
    const Trace::Label& label = trace.labels[event.label];
    const auto time = static_cast<double>(std::max<int64_t>(event.end - event.start, 1));
    text += fmt::format(R"({}{{"ph":"X","name":{},"pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},)"
                        R"("args":{{"source":{},"GFLOP/s":{:.2f},"GB/s":{:.2f}}}}})",
                        &event == trace.events.data() ? "\n" : ",\n", json_string(label.name), process, event.thread,
                        static_cast<double>(event.start - trace.events[0].start) / 1e3, time / 1e3,
                        json_string(label.source), static_cast<double>(event.flops) / time,
                        static_cast<double>(event.bytes) / time);
  }
  return text + "\n]}\n";
}

struct TraceBuilder {
  void add(const Step& step, int64_t start, int64_t end) {
    if (++trace.steps > Trace::kMostEvents) return;
    const std::string& name = step.name.empty() ? "copy" : step.name;
    const auto [label, added] = numbers.try_emplace(name + '\n' + step.source, trace.labels.size());
    if (added) trace.labels.push_back({name, step.source});
    thread_local const int thread = os::thread_id();
    trace.events.push_back({label->second, thread, start, end, step.flops, step.bytes});
  }

  Trace trace;
  std::unordered_map<std::string, size_t> numbers;  // Of the labels.
};

// Feeds CANTER_PROFILE's trace and the host's. It is never destroyed, since a run may outlast either.
class Tracer : public StepObserver {
 public:
  static Tracer& instance() {
    static auto* const tracer = new Tracer;
    return *tracer;
  }

  bool is_active() const { return is_active_.load(std::memory_order_relaxed); }

  void on_step(const Step& step, int64_t start, int64_t end) override {
    const std::scoped_lock lock(mutex_);
    if (for_file_) for_file_->add(step, start, end);
    if (for_host_) for_host_->add(step, start, end);
  }

  bool start() {
    const std::scoped_lock lock(mutex_);
    if (for_host_) return false;
    for_host_.emplace();
    is_active_ = true;
    return true;
  }

  Trace stop() {
    const std::scoped_lock lock(mutex_);
    is_active_ = for_file_.has_value();
    return std::exchange(for_host_, std::nullopt).value_or(TraceBuilder()).trace;
  }

 private:
  Tracer() : path_(text_setting("CANTER_PROFILE")) {
    if (path_.empty()) return;
    for_file_.emplace();
    is_active_ = true;
    std::atexit([] { instance().write(); });
  }

  void write() try {
    if (os::process_id() != process_) return;
    const std::scoped_lock lock(mutex_);
    if (!for_file_) return;
    const Trace& trace = for_file_->trace;
    write_file(path_, to_chrome_json(trace));
    if (trace.steps > trace.events.size()) {
      fmt::print(stderr, "canter: {} holds the first {} of {} steps\n", path_, trace.events.size(), trace.steps);
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "canter: CANTER_PROFILE: %s\n", error.what());
  }

  std::string path_;
  int process_ = os::process_id();
  std::atomic<bool> is_active_ = false;
  std::mutex mutex_;
  std::optional<TraceBuilder> for_file_, for_host_;
};

}  // namespace

int64_t monotonic_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void Profile::on_step(const Step& step, int64_t start, int64_t end) {
  const auto [place, added] = places_.try_emplace(&step, steps_.size());
  if (added) steps_.push_back({.step = &step});
  ++steps_[place->second].calls;
  steps_[place->second].nanoseconds += end - start;
}

bool start_trace() { return Tracer::instance().start(); }

Trace stop_trace() { return Tracer::instance().stop(); }

StepObserver* trace_observer() {
  Tracer& tracer = Tracer::instance();
  return tracer.is_active() ? &tracer : nullptr;
}

}  // namespace canter
