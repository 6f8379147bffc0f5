#include <algorithm>
#include <chrono>
#include <cstdio>

#include "cli/commands.h"
#include "cli/execute.h"
#include "passes/passes.h"
#include "support/reproducer.h"

namespace canter::cli {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

std::vector<std::string> random_inputs(Module& module) {
  flatten_tuples(module);
  std::vector<std::string> inputs;
  for (Value parameter : module.functions[0].body.parameters) {
    if (parameter.dtype() == DType::Token) continue;
    if (!parameter.type().is_static())
      fail(ErrorKind::Invalid, "a {} needs an --input to give its sizes", to_string(parameter.type()));
    std::string sizes;
    for (int64_t size : parameter.shape()) sizes += fmt::format("{}x", size);
    inputs.push_back(fmt::format("{}{}=random", sizes, info(parameter.dtype()).name));
  }
  return inputs;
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
                static_cast<double>(step->bytes) * calls_per_nanosecond,
                step->kind == Step::Kind::Copy ? "copy" : step->name.c_str(), step->source.c_str());
  }
}

}  // namespace

int profile(const ProfileOptions& options) {
  constexpr double kDefaultMilliseconds = 1000;
  const Source source = read_source(options.program.file);
  with_reproducer(source.data, [&] {
    Module module = read_function(source, options.program.function);
    const std::vector<std::string> inputs =
        options.program.inputs.empty() ? random_inputs(module) : options.program.inputs;
    Invocation invocation = bind_inputs(std::move(module), inputs);
    Clock::time_point start = Clock::now();
    CompiledCall call(std::move(invocation));
    const double ready = milliseconds_since(start);
    call.run(nullptr);  // The first run takes the page faults.

    Profile times;
    int runs = 0;
    start = Clock::now();
    for (; options.runs > 0 ? runs < options.runs : milliseconds_since(start) < kDefaultMilliseconds; ++runs)
      call.run(&times);
    const double each = milliseconds_since(start) / runs;
    print_table(times.steps(), runs);
    std::printf("compiled and loaded in %.1f ms; %.4f ms a run, over %d runs\n", ready, each, runs);
  });
  return 0;
}

}  // namespace canter::cli
