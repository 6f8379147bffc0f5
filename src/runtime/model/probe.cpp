#include "runtime/model/probe.h"

#include <fmt/core.h>

#include "support/error.h"
#include "support/os/machine.h"

namespace canter::bundle {

bool may_use_tiles() {
  if (os::request_tile_registers()) return true;
  fmt::print(stderr, "canter: warning: not using AMX, so products are slower: the system refuses its registers\n");
  return false;
}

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
  const runtime::DeviceInfo& info = device.info();
  const std::string units =
      info.gpu ? fmt::format("the cooperative matrices of {} ({})", info.model, info.driver) : "AMX's tiles";
  fmt::print(stderr, "canter: warning: not using {}, so products are slower: {}\n", units, fault);
  return false;
}

}  // namespace canter::bundle
