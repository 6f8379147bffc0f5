// The client, with its one device and that device's memories.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "pjrt/abi.h"

namespace canter::pjrt {

// All kinds of memory are the host's; a kind is only a label that JAX lets programs ask for.
constexpr std::array<std::string_view, 3> kMemoryKinds = {"device", "pinned_host", "unpinned_host"};

struct Memory {
  int id = 0;  // Its place in kMemoryKinds.
  Device* device = nullptr;
};

// It serves as its own description.
struct Device {
  std::array<Memory*, kMemoryKinds.size()> memories{};
};

struct Client {
  Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() = default;

  Device device;
  std::array<Device*, 1> devices = {&device};
  std::array<Memory, kMemoryKinds.size()> memories;
  std::string version;
};

}  // namespace canter::pjrt
