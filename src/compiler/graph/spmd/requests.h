// The shardings that a program asks for, in Shardy's syntax. The readers keep them as text.
#pragma once

#include <map>
#include <set>
#include <string>

#include "compiler/graph/reader/text/scanner.h"
#include "compiler/graph/spmd/grid.h"
#include "compiler/graph/spmd/sharding.h"

namespace canter::spmd {

using AxisNames = std::set<std::string>;

struct Request {
  Sharding manual;            // The axes that a manual computation takes over. They come before the others.
  Sharding automatic;         // The rest.
  std::vector<bool> is_open;  // For each dimension, whether it may be cut further.
  Splits manual_axes;         // All of those, whether or not they cut this tensor.
  Splits other_axes;          // The rest of the mesh's.

  Sharding whole() const;
};

class RequestReader {
 public:
  RequestReader(const Module& module, Grid grid);

  // One for each type, from a sharding or a list of them.
  std::vector<Request> read(std::string_view text, const std::vector<Type>& types, const AxisNames& manual = {}) const;

  // The groups of devices that differ only along the axes of a vector's sharding.
  Groups read_groups(std::string_view text) const;

  static AxisNames axis_names(std::string_view text);

 private:
  using Mesh = std::map<std::string, Split>;

  Mesh read_mesh(text::Scanner& scanner) const;
  Request read_sharding(text::Scanner& scanner, const Type& type, const AxisNames& manual) const;

  Grid grid_;
  std::map<std::string, std::string> meshes_;
};

}  // namespace canter::spmd
