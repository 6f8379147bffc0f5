// Making an entry point for a bucket of run-time lengths.
#pragma once

#include "api/export/shapes.h"
#include "runtime/model/bundle.h"

namespace canter::bundler {

// What a padded function adds to an entry. The ports have only their sizes, factors and extents.
struct PaddedSignature {
  bundle::Lengths lengths;
  std::vector<bundle::Port> parameters, results;
};

// Pads the module's one function, whose parameters `formulas` describe. It gains the table as its last parameter.
PaddedSignature pad_function(Module& module, const std::vector<std::vector<std::string>>& formulas,
                             const Symbols& symbols, const Bucket& bucket);

}  // namespace canter::bundler
