// Giving a function the signature that an entry point has.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/export/shapes.h"
#include "runtime/model/bundle.h"

namespace canter::bundler {

struct EntryRequest {
  std::string function;
  std::string name;
  std::optional<std::string> shapes;  // As read_shapes() takes them.
  // For a framework's function, which is passed its state: the name and variable of each port. Specs are ignored.
  std::vector<bundle::Port> parameters, results;
  std::string structure;
};

// Takes parameter `index` out of the signature, and makes its value with an op that has no operands.
void build_in(Function& function, size_t index, Op op, Attributes attributes);

// Leaves the requested function alone in the module, with static shapes and only tensors for parameters and results.
// A result that is a variable is aliased to that variable's parameter. The entry has no result_aliases yet.
// `bucket` is one of those for the request's shapes.
bundle::Entry make_entry_point(Module& module, const EntryRequest& request, const Bucket& bucket,
                               const std::vector<bundle::Variable>& variables);

}  // namespace canter::bundler
