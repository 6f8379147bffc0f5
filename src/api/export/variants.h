// The variants of a bundle, before they have code.
#pragma once

#include "compiler/driver/compile.h"
#include "runtime/model/bundle.h"

namespace canter::bundler {

// Between them, these run on any CPU of this machine's architecture.
std::vector<std::string> portable_cpus();

// `cpu` is as in CompileOptions.
bundle::Variant empty_variant(const std::string& cpu);

// Adds the code of the bundle's next entry. Constants that the bundle has already are not held twice.
void add_code(bundle::Bundle& bundle, bundle::Variant& variant, Program program);

// Throws if the program calls something that a process without JAX cannot have.
void refuse_host_calls(const std::vector<Step>& steps);

// If the variant's code uses cooperative matrices or AMX, gives it the program that tries them.
void add_probe(bundle::Bundle& bundle, bundle::Variant& variant, const CompileOptions& options);

}  // namespace canter::bundler
