#include "api/probe/stopwatch.h"

#include <algorithm>
#include <mutex>

#include "abi/program_cache.h"
#include "compiler/driver/compile.h"
#include "support/settings.h"

namespace canter {
namespace {

constexpr int kTurns = 5;
constexpr int64_t kTurnNs = 1'000'000;  // A short kernel is repeated for this long, to outweigh its submission.
constexpr int64_t kMostRepeats = 64;

class DeviceStopwatch final : public Stopwatch {
 public:
  explicit DeviceStopwatch(runtime::Device& device) : device_(device) {}

  size_t fastest(const std::string& name, size_t count, const std::function<Program(size_t)>& make) const override {
    const runtime::DeviceInfo& info = device_.info();
    const ProgramCache cache = ProgramCache::from_environment();
    const std::string key =
        ProgramCache::key({"tuned", name, info.model, info.driver, compiler_identity({.gpu = info.gpu})});
    if (const std::optional<Program> known = cache.find(key))
      return std::min<size_t>(std::stoul(known->annex), count - 1);

    std::vector<Program> programs;
    for (size_t i = 0; i < count; ++i) programs.push_back(make(i));
    const size_t winner = race(std::move(programs));
    cache.store(key, {.name = "tuned", .annex = std::to_string(winner)});
    return winner;
  }

 private:
  static int64_t time_ns(const runtime::Executable& executable) {
    const int64_t start = monotonic_ns();
    executable.run({}, nullptr).wait();
    return monotonic_ns() - start;
  }

  // The candidates take turns, so that a change of the device's clock touches them alike. Each counts its best turn.
  size_t race(std::vector<Program> programs) const {
    static std::mutex one_at_a_time;
    const std::lock_guard lock(one_at_a_time);
    const auto first = device_.load(programs[0], {}, {});
    time_ns(*first);
    const int64_t repeats = std::clamp<int64_t>(kTurnNs / time_ns(*first), 1, kMostRepeats);

    std::vector<std::unique_ptr<runtime::Executable>> executables;
    for (Program& program : programs) {
      program.steps = {{.action = RepeatStep{repeats, std::move(program.steps)}}};
      executables.push_back(device_.load(std::move(program), {}, {}));
    }
    std::vector<int64_t> best(executables.size(), INT64_MAX);
    for (int turn = 0; turn < kTurns; ++turn) {
      for (size_t i = 0; i < best.size(); ++i) best[i] = std::min(best[i], time_ns(*executables[i]));
    }
    return std::ranges::min_element(best) - best.begin();
  }

  runtime::Device& device_;
};

}  // namespace

std::shared_ptr<const Stopwatch> stopwatch_if_tuning(runtime::Device& device) {
  return device.info().gpu && flag_setting("CANTER_TUNE") ? std::make_shared<DeviceStopwatch>(device) : nullptr;
}

}  // namespace canter
