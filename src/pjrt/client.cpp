#include "pjrt/client.h"

#include <algorithm>

#include "compiler/compile.h"
#include "pjrt/table.h"
#include "runtime/memory.h"
#include "runtime/thread_pool.h"
#include "support/error.h"

namespace canter::pjrt {
namespace {

using namespace std::string_view_literals;

void create_client(ClientCreateArgs& args) {
  for (const NamedValue& option : args.options) {
    if (view(option.name) == "num_nodes") fail(ErrorKind::Unsupported, "Canter runs in one process only");
  }
  thread_count();  // A bad CANTER_THREADS is reported now, and not in the middle of a run.
  args.client = new Client;
}

void add_device_functions(Table& table) {
  for (const Slot slot : {Slot::DescriptionId, Slot::DescriptionProcessIndex, Slot::DeviceLocalHardwareId}) {
    table.answer<Device>(slot, [](Device&) { return 0; });
  }
  table.answer<Device>(Slot::DescriptionAttributes, [](Device&) { return CountedList<NamedValue>(); });
  table.answer<Device>(Slot::DeviceGetAttributes, [](Device&) { return OwnedList<NamedValue>(); });
  table.answer<Device>(Slot::DescriptionKind, [](Device&) { return list_of("canter-cpu"sv); });
  table.answer<Device>(Slot::DescriptionDebugString, [](Device&) { return list_of("canter:0"sv); });
  table.answer<Device>(Slot::DescriptionToString, [](Device&) { return list_of("CanterDevice(id=0)"sv); });
  table.answer<Device>(Slot::DeviceGetDescription, [](Device& device) { return &device; });
  table.answer<Device>(Slot::DeviceIsAddressable, [](Device&) { return true; });
  table.answer<Device>(Slot::DeviceAddressableMemories, [](Device& device) { return list_of(device.memories); });
  table.answer<Device>(Slot::DeviceDefaultMemory, [](Device& device) { return device.memories[0]; });
  table.on(Slot::DeviceMemoryStats, [](MemoryStatsArgs& args) {
    const MemoryUsage usage = memory_usage();
    const auto known = [](size_t bytes) { return MemoryStatsArgs::Optional{static_cast<int64_t>(bytes), true}; };
    args.bytes_in_use = static_cast<int64_t>(usage.in_use);
    args.peak_bytes_in_use = known(usage.peak);
    args.pool_bytes = known(usage.in_use + usage.pooled);
    args.allocations = args.largest_allocation = args.bytes_limit = args.bytes_reserved = args.peak_bytes_reserved =
        args.reservable_limit = args.largest_free_block = args.peak_pool_bytes = {0, false};
  });
}

void add_memory_functions(Table& table) {
  for (const Slot slot : {Slot::MemoryId, Slot::MemoryKindId}) {
    table.answer<Memory>(slot, [](Memory& memory) { return memory.id; });
  }
  for (const Slot slot : {Slot::MemoryKind, Slot::MemoryDebugString, Slot::MemoryToString}) {
    table.answer<Memory>(slot, [](Memory& memory) { return list_of(kMemoryKinds[memory.id]); });
  }
  table.answer<Memory>(Slot::MemoryAddressableByDevices,
                       [](Memory& memory) { return List<Device*>{&memory.device, 1}; });
}

}  // namespace

Client::Client() : version(compiler_identity()) {
  start_warming_up();
  for (int id = 0; id < memories.size(); ++id) {
    memories[id] = {id, &device};
    device.memories[id] = &memories[id];
  }
}

void add_client_functions(Table& table) {
  table.on(Slot::ClientCreate, [](ClientCreateArgs& args) { create_client(args); });
  table.on(Slot::ClientDestroy, [](Call<Client>& call) { delete call.object; });
  table.answer<Client>(Slot::ClientPlatformName, [](Client&) { return list_of("canter"sv); });
  table.answer<Client>(Slot::ClientPlatformVersion, [](Client& client) { return list_of(client.version); });
  table.answer<Client>(Slot::ClientProcessIndex, [](Client&) { return 0; });
  table.answer<Client>(Slot::ClientAddressableMemories, [](Client& client) { return list_of(client.device.memories); });
  for (const Slot slot : {Slot::ClientDevices, Slot::ClientAddressableDevices}) {
    table.answer<Client>(slot, [](Client& client) { return list_of(client.devices); });
  }
  for (const Slot slot : {Slot::ClientLookupDevice, Slot::ClientLookupAddressableDevice}) {
    table.on(slot, [](Request<Client, int, Device*>& request) {
      if (request.argument != 0)
        fail(ErrorKind::Invalid, "Canter has one device, 0, and no device {}", request.argument);
      request.answer = &request.object->device;
    });
  }
  table.on(Slot::ClientDefaultDeviceAssignment,
           [](DefaultAssignmentArgs& args) { std::fill_n(args.devices, args.size, 0); });
  add_device_functions(table);
  add_memory_functions(table);
}

}  // namespace canter::pjrt
