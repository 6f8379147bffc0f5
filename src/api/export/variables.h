// From globals to a bundle's variables.
#pragma once

#include "compiler/graph/reader/globals.h"
#include "runtime/model/bundle.h"

namespace canter::bundler {

// A global that is in one of the safetensors files `weights` takes its value from there when the program is loaded.
// `output` is where the program will be.
std::vector<bundle::Variable> variables_from(const std::vector<Global>& globals,
                                             const std::vector<std::string>& weights, const std::string& output);

// How a program at `output` names the file at `path`.
std::string name_beside(const std::string& path, const std::string& output);

}  // namespace canter::bundler
