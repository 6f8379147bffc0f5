// What the fuzz targets of the StableHLO readers share.
#pragma once

#include <string_view>

#include "compiler/graph/ir/verify/verify.h"
#include "compiler/graph/legalize/pipeline.h"
#include "refusal.h"

namespace canter {

// Whatever the reader accepts must be refused by the passes, or reach the core as a valid program.
inline void read_and_lower(const uint8_t* data, size_t size, Module (*read)(std::string_view, std::string_view)) {
  Module module;
  bool lowered = false;
  allow_refusal([&] {
    module = read({reinterpret_cast<const char*>(data), size}, "input");
    if (module.functions.empty()) return;
    Dump dump;
    lower_to_core(module, std::string(module.functions[size % module.functions.size()].name), {}, dump);
    lowered = true;
  });
  if (!lowered) return;
  walk(module.functions[0].body, [](const Node& node) {
    if (node.op != Op::CustomCall) check_node(node);
  });
}

}  // namespace canter
