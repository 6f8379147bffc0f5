// Turning loads and stores of globals into ordinary values. Each takes a module whose calls are inlined.
#pragma once

#include "compiler/graph/reader/globals.h"

namespace canter::bundler {

// The globals, by their places in globals_of(), that the function's last parameters and results are.
struct GlobalPorts {
  std::vector<int> parameters;
  std::vector<int> results;
};

// Adds a parameter for each global that the function uses, and a result for each one that it stores.
GlobalPorts pass_globals(Module& module);

// Gives the function the globals' initial values, and drops what it stores.
void build_in_globals(Module& module);

}  // namespace canter::bundler
