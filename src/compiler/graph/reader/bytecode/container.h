// The sections and tables of an MLIR bytecode file, undecoded.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/graph/reader/bytecode/cursor.h"

namespace canter::bytecode {

constexpr std::string_view kMagic = "ML\xEFR";

// The versions of the container format that changed it.
constexpr uint64_t kDialectVersions = 1, kNestedSections = 2, kUseListOrders = 3, kOptionalLocations = 4,
                   kProperties = 5, kNewestFormat = 6;

struct OpName {
  std::string_view dialect;
  std::string_view name;
};

// An attribute or a type.
struct Entry {
  std::string_view dialect;
  std::string_view data;
  bool is_text = false;  // Printed, where the dialect has no binary form for it.
};

// Refers to the file's bytes.
struct Container {
  uint64_t format = 0;
  bool is_unconverted = false;  // In StableHLO's own dialect, and not VHLO.
  std::vector<std::string_view> strings;
  std::vector<OpName> op_names;
  std::vector<Entry> attributes;
  std::vector<Entry> types;
  std::vector<std::string_view> properties;
  std::string_view ops;
};

// Refuses a file from a newer StableHLO than we know.
Container read_container(std::string_view data);

struct Section {
  uint8_t id;
  std::string_view data;
};
Section read_section(Cursor& cursor);

}  // namespace canter::bytecode
