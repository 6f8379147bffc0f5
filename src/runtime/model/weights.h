// A .canter file and the safetensors file with its weights, which change together or not at all.
#pragma once

#include <filesystem>

#include "runtime/model/bundle.h"

namespace canter::bundle {

// Gives each variable that is in a safetensors file its `initial`. `folder` is that of the .canter file.
void map_weights(Bundle& bundle, const std::filesystem::path& folder);

// Writes the variables' initial values to `weights_path`, which the program at `path` will know as `weights_name`.
// However the process ends, the program then loads as the old pair or as the new one.
void write_with_weights(Bundle bundle, const std::string& path, const std::string& weights_path,
                        const std::string& weights_name);

}  // namespace canter::bundle
