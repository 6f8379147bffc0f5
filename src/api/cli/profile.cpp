#include <algorithm>
#include <chrono>
#include <cstdio>

#include "api/cli/commands.h"
#include "api/cli/loaded_call.h"
#include "compiler/graph/legalize/passes.h"
#include "support/reproducer.h"

namespace canter::cli {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void print_table(std::vector<StepTime> steps, int runs) {
  std::ranges::sort(steps, std::ranges::greater(), &StepTime::nanoseconds);
  double total = 1;
  for (const StepTime& row : steps) total += static_cast<double>(row.nanoseconds);
  std::printf("%10s %6s %7s %9s %8s  %-32s %s\n", "ms", "share", "calls", "GFLOP/s", "GB/s", "step", "source");
  for (const auto& [step, calls, nanoseconds] : steps) {
    const auto time = static_cast<double>(std::max<int64_t>(nanoseconds, 1));
    const double calls_per_nanosecond = static_cast<double>(calls) / time;
    std::printf("%10.4f %5.1f%% %7.0f %9.1f %8.1f  %-32s %s\n", time / runs / 1e6, 100 * time / total,
                static_cast<double>(calls) / runs, static_cast<double>(step->flops) * calls_per_nanosecond,
                static_cast<double>(step->bytes) * calls_per_nanosecond, step->name.c_str(), step->source.c_str());
  }
}

// `start` is when the work of making the call began, and `made` says what that was.
void time_runs(Call& call, int wanted_runs, Clock::time_point start, const char* made) {
  constexpr double kDefaultMilliseconds = 1000;
  const double ready = milliseconds_since(start);
  call.run(nullptr);  // The first run takes the page faults.

  Profile times;
  int runs = 0;
  start = Clock::now();
  for (; wanted_runs > 0 ? runs < wanted_runs : milliseconds_since(start) < kDefaultMilliseconds; ++runs)
    call.run(&times);
  const double each = milliseconds_since(start) / runs;
  print_table(times.steps(), runs);
  std::printf("%s in %.1f ms; %.4f ms a run, over %d runs\n", made, ready, each, runs);
}

}  // namespace

int profile(const ProfileOptions& options) {
  if (is_compiled_file(options.program.file)) {
    const Clock::time_point start = Clock::now();
    LoadedCall call(options.program, true);
    time_runs(call, options.runs, start, "loaded");
    return 0;
  }
  runtime::Device& device = runtime::open_device(options.program.device);
  const Source source = read_source(options.program.file);
  with_reproducer(source.data, [&] {
    Module module = read_function(source, options.program.function);
    flatten_tuples(module);
    const std::vector<std::string> inputs = options.program.inputs.empty()
                                                ? random_inputs(types_of(module.functions[0].body.parameters))
                                                : options.program.inputs;
    Invocation invocation = bind_inputs(std::move(module), inputs);
    const Clock::time_point start = Clock::now();
    CompiledCall call(std::move(invocation), device);
    time_runs(call, options.runs, start, "compiled and loaded");
  });
  return 0;
}

}  // namespace canter::cli
