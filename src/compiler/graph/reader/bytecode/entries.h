// Decodes a bytecode file's attributes, types and locations, each once and only when it is asked for.
#pragma once

#include <algorithm>
#include <optional>

#include "compiler/graph/ir/graph.h"
#include "compiler/graph/reader/bytecode/container.h"

namespace canter::bytecode {

// The number that says what kind of attribute or type follows.
template <typename Code>
Code read_code(Cursor& cursor) {
  return static_cast<Code>(std::min<uint64_t>(cursor.varint(), UINT8_MAX));
}

// What VHLO and StableHLO write alike.
Ints signed_list(Cursor& cursor);
Attribute comparison_direction(Cursor& cursor);
Attribute comparison_type(Cursor& cursor);
Attribute precision(Cursor& cursor);

bool is_known_builtin_attribute(Cursor& cursor);
Attribute stablehlo_attribute(Cursor& cursor);  // Empty if it is not one of the common kinds.

class Entries {
 public:
  Entries(const Container& file, Module& module);

  // A sharding or a mesh is its text. An attribute that means nothing to us is empty.
  const Attribute& attribute(uint64_t index);
  // A function type reads as the tuple of its inputs and results, which are tuples.
  const Type& type(uint64_t index);
  // The innermost frame, with the outermost name. Null if the location is unknown.
  const SourceLocation* location(uint64_t index);

 private:
  Attribute builtin_attribute(Cursor& cursor);
  Attribute vhlo_attribute(Cursor& cursor);
  Attribute shardy_attribute(Cursor& cursor);
  Attribute mesh_axes_attribute(Cursor& cursor, uint64_t code);
  Attribute list(Cursor& cursor);
  Attribute dictionary(Cursor& cursor);
  Attribute number(Cursor& cursor);
  Attribute tensor(Cursor& cursor);
  Attribute array(Cursor& cursor);
  const Attribute& member(Cursor& cursor);
  const std::string& text(Cursor& cursor);
  std::string counted_text(Cursor& cursor);  // A copy, which counts towards the budget.

  Type builtin_type(Cursor& cursor);
  Type vhlo_type(Cursor& cursor);
  Type ranked_tensor(Cursor& cursor);
  Type tuple(Cursor& cursor);
  Type function(Cursor& cursor);
  Type quantized(Cursor& cursor, bool per_axis);

  void find_place(uint64_t index, SourceLocation& place);

  const Container& file_;
  Module& module_;
  std::vector<std::unique_ptr<Attribute>> attributes_;
  std::vector<std::optional<Type>> types_;
  std::vector<std::optional<const SourceLocation*>> locations_;
  int depth_ = 0;
  int64_t copy_budget_;  // Lists share their members in the file, so a small file could otherwise fill memory.
};

}  // namespace canter::bytecode
