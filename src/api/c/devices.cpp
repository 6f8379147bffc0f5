#include "runtime/model/devices.h"

#include "api/c/handles.h"
#include "support/os/machine.h"
#include "support/thread_pool.h"

using namespace canter;
using namespace canter::capi;

namespace {

struct DeviceList {
  std::vector<runtime::DeviceInfo> infos;
  std::vector<canter_device> views;
};

const DeviceList* list_devices() {
  auto devices = std::make_unique<DeviceList>();
  devices->infos.emplace_back(runtime::cpu_device().info()).memory_bytes = os::usable_memory();
  try {
    std::ranges::copy(runtime::list_gpus(), std::back_inserter(devices->infos));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): asking for "vulkan" says what is missing.
  }
  for (const runtime::DeviceInfo& it : devices->infos)
    devices->views.push_back({it.name.c_str(), it.model.c_str(), it.kind.c_str(), it.memory_bytes, it.problem.c_str()});
  return devices.release();
}

}  // namespace

const canter_device* canter_device_at(size_t index) {
  const canter_device* device = nullptr;
  canter_error_free(guarded([&] {
    static const DeviceList* const devices = list_devices();
    if (index < devices->views.size()) device = &devices->views[index];
  }));
  return device;
}

canter_error* canter_device_statistic(const char* device, const char* name, uint64_t* value) {
  return guarded([&] {
    const runtime::DeviceStatistics now = runtime::open_device(required(device, "device")).statistics();
    const std::pair<std::string_view, uint64_t> statistics[] = {{"bytes_in_use", now.bytes_in_use},
                                                                {"bytes_held", now.bytes_held},
                                                                {"bytes_uploaded", now.bytes_uploaded},
                                                                {"threads", thread_count()}};
    for (const auto& [known, figure] : statistics) {
      if (known != required(name, "name")) continue;
      *required(value, "value") = figure;
      return;
    }
    fail(ErrorKind::Invalid,
         "there is no statistic '{}'; there are bytes_in_use, bytes_held, bytes_uploaded and threads", name);
  });
}
