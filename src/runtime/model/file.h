// .canter files.
#pragma once

#include <memory>

#include "runtime/model/model.h"
#include "support/os/output_file.h"

namespace canter::bundle {

// Reads a file's contents and checks all but its variants. Variables in safetensors files have no `initial` yet.
Bundle read_bundle(const Blob& contents);

// The operating systems that a CPU's variant suits. Older files do not say: their code for x86-64 suits every system,
// and that for AArch64 only Linux.
std::vector<std::string> systems_of(const Variant& variant);
std::vector<std::string> every_system();

// Why the device cannot run the variant; empty if it can.
std::string obstacle(const Variant& variant, const runtime::DeviceInfo& device);

// The variant called `name`, or if that is empty, the best that the device can run. It has been checked.
size_t choose_variant(const Bundle& bundle, std::string_view name, const runtime::DeviceInfo& device);

// All of the above, with the weights that lie beside the file. Errors start with the path.
std::shared_ptr<const Model> load_model(const std::string& path, std::string_view variant,
                                        const RoutineResolver& resolver, runtime::Device& device);

// Writes the file whole or not at all.
void write_bundle(const Bundle& bundle, const std::string& path);
// The same, into a file that the caller commits.
void write_bundle(const Bundle& bundle, OutputFile& file);

bool uses_matrices(const Variant& variant);
bool uses_tiles(const Variant& variant);

}  // namespace canter::bundle
