// What the ABI's executables and loaded executables both point at.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "pjrt/abi.h"
#include "pjrt/compilation.h"

namespace canter::pjrt {

// Every array is row-major, so a layout's pointer encodes a rank and points at nothing.
struct Layout;
const Layout* row_major(size_t rank);

struct ExecutableHandle {
  ExecutableHandle(Client* owner, std::shared_ptr<const Compilation> compiled);

  // The parameters or the results, in the forms that the ABI asks for.
  struct Ports {
    explicit Ports(const std::vector<Port>& ports);
    std::vector<int> types;
    Ints sizes;
    std::vector<size_t> ranks;
    std::vector<const Layout*> layouts;
    std::vector<const char*> memory_kinds;
    std::vector<size_t> memory_kind_sizes;
  };

  Client* client;
  std::shared_ptr<const Compilation> compilation;
  std::atomic<bool> deleted = false;

  // Answers that must live as long as the handle.
  Ports parameters, results;
  std::array<NamedValue, 2> costs;
};

}  // namespace canter::pjrt
