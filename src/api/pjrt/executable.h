// What the ABI's executables and loaded executables both point at.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "api/pjrt/abi.h"
#include "api/pjrt/compilation.h"

namespace canter::pjrt {

// Every array is row-major, so a layout's pointer encodes a rank and points at nothing.
struct Layout;
const Layout* row_major(size_t rank);

// A list of strings that live elsewhere.
struct Texts {
  void add(std::string_view text);
  void describe(TextsArgs& args) const;

  std::vector<const char*> starts;
  std::vector<size_t> sizes;
};

struct ExecutableHandle {
  ExecutableHandle(Client* owner, std::shared_ptr<const Compilation> compiled);

  // The parameters or the results, in the forms that the ABI asks for.
  struct Ports {
    explicit Ports(const std::vector<Port>& ports);
    std::vector<int> types;
    Ints sizes;
    std::vector<size_t> ranks;
    std::vector<const Layout*> layouts;
    Texts memory_kinds, shardings;
  };

  Client* client;
  std::shared_ptr<const Compilation> compilation;
  std::atomic<bool> deleted = false;
  std::vector<Device*> devices;  // By their numbers in the program.
  std::vector<Device*> addressable;
  std::vector<LogicalId> logical_ids;  // Of those.

  // Answers that must live as long as the handle.
  Ports parameters, results;
  std::array<NamedValue, 2> costs;
};

void execute(ExecuteArgs& args);

}  // namespace canter::pjrt
