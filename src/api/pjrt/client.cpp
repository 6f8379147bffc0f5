#include "api/pjrt/client.h"

#include <algorithm>

#include "api/pjrt/processes.h"
#include "api/pjrt/table.h"
#include "canter/canter.h"
#include "compiler/driver/compile.h"
#include "support/error.h"
#include "support/settings.h"

namespace canter::pjrt {
namespace {

constexpr int64_t kMostLocalDevices = 1024;

const NamedValue* find_option(const ClientCreateArgs& args, std::string_view name, NamedValue::Kind kind) {
  const auto* found = std::ranges::find(args.options, name, [](const NamedValue& it) { return view(it.name); });
  if (found == args.options.end()) return nullptr;
  if (found->kind != kind) fail(ErrorKind::Invalid, "the client option '{}' has the wrong type", name);
  return found;
}

int integer_option(const ClientCreateArgs& args, std::string_view name, int otherwise) {
  const NamedValue* option = find_option(args, name, NamedValue::Kind::Integer);
  return option != nullptr ? static_cast<int>(option->integer) : otherwise;
}

std::string text_option(const ClientCreateArgs& args, std::string_view name, const char* otherwise) {
  const NamedValue* option = find_option(args, name, NamedValue::Kind::Text);
  return option != nullptr ? std::string(option->text, option->size) : otherwise;
}

std::string own_address(const ClientCreateArgs& args) {
  const std::string chosen = text_setting("CANTER_ADDRESS");
  return !chosen.empty() ? chosen : text_option(args, "address", "127.0.0.1");
}

const char* platform_name(const runtime::DeviceInfo& device) { return device.gpu ? "canter_vulkan" : "canter"; }

// The devices of this process, for the option "device". "cpu" stands for as many as CANTER_DEVICES says, and "vulkan"
// for every usable GPU. Software devices count only where there is no other.
std::vector<runtime::DeviceInfo> local_devices(const std::string& name) {
  const runtime::DeviceInfo& first = runtime::open_device(name).info();
  const int64_t cpus = integer_setting("CANTER_DEVICES", 1, kMostLocalDevices).value_or(1);
  if (name != "vulkan") return std::vector(first.gpu ? 1 : cpus, first);
  std::vector<runtime::DeviceInfo> gpus = runtime::list_gpus();
  std::erase_if(gpus, [&](const runtime::DeviceInfo& gpu) {
    return !gpu.problem.empty() || (gpu.kind == "software" && first.kind != "software");
  });
  return gpus;
}

void describe_memory(MemoryStatsArgs& args) {
  const auto field = [](std::optional<uint64_t> value) {
    return MemoryStatsArgs::Optional{static_cast<int64_t>(value.value_or(0)), value.has_value()};
  };
  const runtime::DeviceInfo& info = args.object->info;
  const runtime::DeviceStatistics counts = args.object->open().statistics();
  args.bytes_in_use = static_cast<int64_t>(counts.bytes_in_use);
  args.peak_bytes_in_use = field(counts.peak_bytes_in_use);
  args.pool_bytes = field(counts.bytes_held);
  args.allocations = field(counts.driver_allocations);
  args.bytes_limit = field(info.shares_host_memory ? std::nullopt : std::optional(info.memory_bytes));
  args.largest_allocation = args.bytes_reserved = args.peak_bytes_reserved = args.reservable_limit =
      args.largest_free_block = args.peak_pool_bytes = field(std::nullopt);
}

void add_device_functions(Table& table) {
  table.answer<Device>(Slot::DescriptionId, [](Device& it) { return it.id; });
  table.answer<Device>(Slot::DescriptionProcessIndex, [](Device& it) { return it.process; });
  table.answer<Device>(Slot::DeviceLocalHardwareId, [](Device& it) { return it.local_id; });
  table.answer<Device>(Slot::DescriptionAttributes, [](Device&) { return CountedList<NamedValue>(); });
  table.answer<Device>(Slot::DeviceGetAttributes, [](Device&) { return OwnedList<NamedValue>(); });
  table.answer<Device>(Slot::DescriptionKind, [](Device& it) { return list_of(it.info.model); });
  table.answer<Device>(Slot::DescriptionDebugString, [](Device& it) { return list_of(it.short_name); });
  table.answer<Device>(Slot::DescriptionToString, [](Device& it) { return list_of(it.long_name); });
  table.answer<Device>(Slot::DeviceGetDescription, [](Device& device) { return &device; });
  table.answer<Device>(Slot::DeviceIsAddressable, [](Device& it) { return it.is_addressable(); });
  table.answer<Device>(Slot::DeviceAddressableMemories,
                       [](Device& it) { return it.is_addressable() ? list_of(it.memories) : List<Memory*>(); });
  table.answer<Device>(Slot::DeviceDefaultMemory, [](Device& device) { return device.memories[0]; });
  table.on(Slot::DeviceMemoryStats, [](MemoryStatsArgs& args) { describe_memory(args); });
}

void add_memory_functions(Table& table) {
  table.answer<Memory>(Slot::MemoryId, [](Memory& it) { return it.device->id * int{kMemoryKinds.size()} + it.kind; });
  table.answer<Memory>(Slot::MemoryKindId, [](Memory& it) { return it.kind; });
  for (const Slot slot : {Slot::MemoryKind, Slot::MemoryDebugString, Slot::MemoryToString}) {
    table.answer<Memory>(slot, [](Memory& memory) { return list_of(kMemoryKinds[memory.kind]); });
  }
  table.answer<Memory>(Slot::MemoryAddressableByDevices,
                       [](Memory& memory) { return List<Device*>{&memory.device, 1}; });
}

}  // namespace

Device::Device(int number, int owner, int place, runtime::DeviceInfo hardware)
    : id(number),
      process(owner),
      local_id(place),
      info(std::move(hardware)),
      short_name(fmt::format("{}:{}", platform_name(info), id)),
      long_name(fmt::format("Canter{}Device(id={})", info.gpu ? "Vulkan" : "", id)) {
  for (int i = 0; i < std::ssize(memories); ++i) memories[i] = &(own_memories[i] = {i, this});
}

runtime::Device& Device::open() {
  if (opened == nullptr) opened = &runtime::open_device(info.name);
  return *opened;
}

Client::Client(const ClientCreateArgs& args) : process(integer_option(args, "node_id", 0)) {
  const std::vector<runtime::DeviceInfo> local = local_devices(text_option(args, "device", "cpu"));
  // A bad setting is reported now, and not in the middle of a run.
  CompileOptions options = options_from_environment();
  options.gpu = local[0].gpu;
  platform = platform_name(local[0]);
  version = compiler_identity(options);
  if (!options.gpu) start_warming_up(options);

  const int processes = integer_option(args, "num_nodes", 1);
  if (process < 0 || process >= processes)
    fail(ErrorKind::Invalid, "there is no process {} among {}", process, processes);
  if (options.gpu && processes > 1) fail(ErrorKind::Unsupported, "Canter's Vulkan device works in one process only");
  std::vector<int> counts = {static_cast<int>(local.size())};
  if (processes > 1) {
    const SharedTable table = shared_table(args);
    counts = count_devices(table, process, processes, counts[0]);
    peers = std::make_unique<Peers>(process, own_address(args), table);
  }
  for (int owner = 0; owner < processes; ++owner) {
    for (int i = 0; i < counts[owner]; ++i) {
      const bool is_local = owner == process;
      Device& device =
          own_devices.emplace_back(static_cast<int>(devices.size()), owner, is_local ? i : -1, local[is_local ? i : 0]);
      devices.push_back(&device);
      if (!device.is_addressable()) continue;
      addressable.push_back(&device);
      memories.insert(memories.end(), device.memories.begin(), device.memories.end());
    }
  }
}

Device& Client::find_device(int64_t id) const {
  if (id >= 0 && id < std::ssize(devices)) return *devices[id];
  fail(ErrorKind::Invalid, "there is no device {} among the {} that CANTER_DEVICES makes", id, devices.size());
}

void add_client_functions(Table& table) {
  table.on(Slot::ClientCreate, [](ClientCreateArgs& args) { args.client = new Client(args); });
  table.on(Slot::ClientDestroy, [](Call<Client>& call) { delete call.object; });
  table.answer<Client>(Slot::ClientPlatformName, [](Client& it) { return list_of(it.platform); });
  table.answer<Client>(Slot::ClientPlatformVersion, [](Client& it) { return list_of(it.version); });
  table.answer<Client>(Slot::ClientProcessIndex, [](Client& it) { return it.process; });
  table.answer<Client>(Slot::ClientAddressableMemories, [](Client& it) { return list_of(it.memories); });
  table.answer<Client>(Slot::ClientDevices, [](Client& it) { return list_of(it.devices); });
  table.answer<Client>(Slot::ClientAddressableDevices, [](Client& it) { return list_of(it.addressable); });
  table.on(Slot::ClientLookupDevice,
           [](Request<Client, int, Device*>& it) { it.answer = &it.object->find_device(it.argument); });
  table.on(Slot::ClientLookupAddressableDevice, [](Request<Client, int, Device*>& it) {
    const auto found = std::ranges::find(it.object->addressable, it.argument, &Device::local_id);
    if (found == it.object->addressable.end()) fail(ErrorKind::Invalid, "this process has no device {}", it.argument);
    it.answer = *found;
  });
  table.on(Slot::ClientDefaultDeviceAssignment, [](DefaultAssignmentArgs& args) {
    const int64_t count = std::min<int64_t>(int64_t{args.replicas} * args.partitions, static_cast<int64_t>(args.size));
    for (int i = 0; i < count; ++i) args.devices[i] = args.object->find_device(i).id;
  });
  add_device_functions(table);
  add_memory_functions(table);
}

}  // namespace canter::pjrt

// For tests: how many times the Vulkan device of this number has been given work, or -1 if it cannot be opened.
extern "C" CANTER_API int64_t canter_private_vulkan_submissions(int index) noexcept try {
  return static_cast<int64_t>(canter::runtime::open_device(fmt::format("vulkan:{}", index)).statistics().submissions);
} catch (const std::exception&) {
  return -1;
}
