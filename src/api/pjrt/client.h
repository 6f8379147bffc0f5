// The client, with its devices and their memories.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "api/pjrt/abi.h"
#include "runtime/collectives/peers.h"
#include "runtime/model/devices.h"

namespace canter::pjrt {

// All kinds of memory are the device's one memory; a kind is only a label that JAX lets programs ask for.
constexpr std::array<std::string_view, 3> kMemoryKinds = {"device", "pinned_host", "unpinned_host"};

struct Memory {
  int kind = 0;  // Its place in kMemoryKinds.
  Device* device = nullptr;
};

// It serves as its own description.
struct Device {
  Device(int number, int owner, int place, runtime::DeviceInfo hardware);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() = default;

  bool is_addressable() const { return local_id >= 0; }
  // A GPU is opened when it is first used, so that one that the program leaves alone can sleep.
  runtime::Device& open();

  int id;
  int process;
  int local_id;  // -1 for another process's.
  runtime::DeviceInfo info;
  std::atomic<runtime::Device*> opened = nullptr;
  std::string short_name, long_name;
  std::array<Memory, kMemoryKinds.size()> own_memories;
  std::array<Memory*, kMemoryKinds.size()> memories{};
};

struct Client {
  explicit Client(const ClientCreateArgs& args);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() = default;

  Device& find_device(int64_t id) const;

  std::string platform;
  std::string version;
  int process = 0;
  std::unique_ptr<Peers> peers;  // Null if there is one process.
  std::deque<Device> own_devices;
  std::vector<Device*> devices;  // Of all processes, by their ids.
  std::vector<Device*> addressable;
  std::vector<Memory*> memories;  // Of those.
};

}  // namespace canter::pjrt
