// A function with its arguments, as the command line names them.
#pragma once

#include <string>
#include <vector>

#include "compiler/graph/ir/graph.h"

namespace canter::cli {

struct ProgramOptions {
  std::string file;
  std::string function;
  std::vector<std::string> inputs;
  std::string device = "cpu";
};

struct Source {
  std::string name;
  std::string data;
};

// Reads a file, or standard input for "-".
Source read_source(const std::string& path);

// A module of one function with static shapes and no tuples, and a value for each of its parameters.
struct Invocation {
  Module module;
  std::vector<Literal> arguments;

  Function& function() { return module.functions[0]; }
};

// Reads the source and leaves only the function called `name`: by default main, or else the only one.
Module read_function(const Source& source, const std::string& name);

// The values that `inputs` describe, for a function that takes `wanted`.
std::vector<Literal> read_inputs(std::string_view function, const std::vector<Type>& wanted,
                                 const std::vector<std::string>& inputs);

// Inputs that describe a random value for each type but tokens.
std::vector<std::string> random_inputs(const std::vector<Type>& types);

// Makes the arguments that `inputs` describe, and specialises the module's function on them.
Invocation bind_inputs(Module module, const std::vector<std::string>& inputs);

}  // namespace canter::cli
