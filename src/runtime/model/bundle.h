// What a .canter file holds, as plain data: entry points that share named state, and their code for each target.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "abi/schema.h"
#include "runtime/model/blob.h"
#include "support/size.h"

namespace canter::bundle {

struct Variable {
  std::string name;
  TensorSpec spec;
  bool is_mutable = false;
  std::optional<Blob> initial;  // Without one, it starts as zeros.
  std::string weights_file;     // Or it starts as the tensor of its name in this safetensors file.
};

constexpr int kFromCaller = -1;

// A parameter or a result of an entry point's code, with the type that the source declared.
struct Port {
  std::string name;
  TensorSpec spec;
  int variable = kFromCaller;  // Or the variable that it reads or writes.

  // The rest is empty unless a size varies, in which case the spec is that of the padded tensor. Each text is a Size.
  std::vector<std::string> sizes;  // For each dimension; empty for a fixed one.
  // The code sees the elements as an array of `factors`, inside one of `extents`.
  std::vector<std::string> factors;
  Ints extents;

  bool varies(size_t dimension) const { return dimension < sizes.size() && !sizes[dimension].empty(); }
};

// A call is refused if `holds` is 0. "{0}" in the message stands for values[0].
struct Requirement {
  std::string holds;
  std::string message;
  std::vector<std::string> values;
};

// A function with run-time lengths has an entry for each bucket of them, one after the other.
struct Lengths {
  Symbols symbols;            // With the ranges of the whole function.
  std::vector<Range> bucket;  // For each symbol.
  bool is_first = true;
  std::vector<std::string> table;  // The code has one more parameter than the entry: these sizes, as i32.
  std::vector<Requirement> requirements;
};

struct Entry {
  std::string name;
  std::vector<Port> parameters;
  std::vector<Port> results;
  std::vector<int> result_aliases;  // As in Program. A variable that is written is such a pair.
  std::string structure;            // See canter_function.
  std::optional<Lengths> lengths;

  bool is_later_bucket() const { return lengths && !lengths->is_first; }
  std::vector<TensorSpec> parameters_of_code() const;
};

// An entry point's code for one target. The entry has its signature.
struct Code {
  schema::Code program;
  std::vector<Blob> constants;
};

constexpr std::string_view kVulkan = "vulkan";

struct Variant {
  std::string target;                // "x86-64", "aarch64" or "vulkan".
  std::string name;                  // Such as "x86-64-v3".
  std::vector<std::string> needs;    // The features that its code uses.
  std::vector<Code> code;            // For each entry.
  std::optional<Code> probe;         // If it uses cooperative matrices. See probe.h.
  std::vector<std::string> systems;  // Those that its code suits. Older files have none: see systems_of().
};

// Marks a program whose save has not finished. Its variables name `pending_file`, which is about to become
// `weights_file`; that has happened once the latter exists and is not the old file.
struct Handover {
  std::string pending_file;
  std::string weights_file;
  std::optional<uint64_t> old_checksum;  // Nothing if there was no old file.
};

struct Bundle {
  uint32_t format_version = 0;  // Of the file that it was read from.
  std::string producer;
  std::vector<Variable> variables;
  std::vector<Entry> entries;
  std::vector<Variant> variants;
  std::optional<Handover> handover;
};

// "2x3xf32".
std::string to_string(const TensorSpec& spec);
// "add(x: 2xf32, 2xf32) -> (2xf32)", without the variables, and with any ranges.
std::string to_string(const Entry& entry);

constexpr int kMostDimensions = 64;

// Throws unless the spec is one that a buffer can have.
void check_spec(const TensorSpec& spec);

}  // namespace canter::bundle
