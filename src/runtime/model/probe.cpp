#include "runtime/model/probe.h"

#include <fmt/core.h>

#include "support/error.h"

namespace canter::bundle {

bool passes_probe(runtime::Device& device, Program probe, const runtime::ExternalConstants& constants) {
  probe.results = {verdict_spec()};
  probe.result_aliases = {-1};
  const RoutineResolver no_routines = [](const RoutineStep& /*step*/) -> Routine {
    fail(ErrorKind::Invalid, "a probe calls a routine");
  };
  std::string fault = "they give wrong answers";
  int32_t verdict = 0;
  try {
    const auto executable = device.load(std::move(probe), no_routines, constants);
    const std::shared_ptr<runtime::Buffer> result = device.allocate(sizeof verdict);
    executable->run(std::array{result->handle()}, nullptr);
    device.download(result->handle(), &verdict, sizeof verdict);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    fault = error.what();
  }
  if (verdict == 1) return true;
  fmt::print(stderr, "canter: warning: not using the cooperative matrices of {} ({}), so products are slower: {}\n",
             device.info().model, device.info().driver, fault);
  return false;
}

}  // namespace canter::bundle
