#include "api/export/variables.h"

#include <algorithm>
#include <filesystem>

#include "runtime/device/routine.h"
#include "runtime/device/transfer.h"
#include "runtime/model/safetensors.h"
#include "support/os/files.h"

namespace canter::bundler {
namespace {

// Nothing if the value is all zeros.
std::optional<bundle::Blob> blob_of(const Literal& value, const TensorSpec& spec) {
  if (std::ranges::all_of(value.bytes(), [](std::byte byte) { return byte == std::byte{0}; })) return std::nullopt;
  const size_t size = buffer_bytes(spec);
  const std::shared_ptr<std::byte> memory = bundle::private_memory(nullptr, size);
  copy_from_host(spec, value.bytes().data(), Ints(value.is_splat() ? spec.shape.size() : 0, 0), memory.get());
  return bundle::Blob{{memory.get(), size}, memory};
}

}  // namespace

std::string name_beside(const std::string& path, const std::string& output) {
  const auto whole = [](const std::string& name) {
    return std::filesystem::absolute(os::to_path(name)).lexically_normal();
  };
  if (whole(path) == whole(output)) fail(ErrorKind::Invalid, "the weights and the program cannot both be {}", path);
  return os::to_text(whole(path).lexically_proximate(whole(output).parent_path()));
}

std::vector<bundle::Variable> variables_from(const std::vector<Global>& globals,
                                             const std::vector<std::string>& weights, const std::string& output) {
  const std::vector<bundle::Safetensors> files(weights.begin(), weights.end());
  std::vector<bool> is_used(files.size());
  std::vector<bundle::Variable> variables;
  for (const Global& global : globals) {
    bundle::Variable variable = {global.name, {global.type.dtype, global.type.shape}, global.is_mutable};
    const auto file = std::ranges::find_if(files, [&](const auto& it) { return it.contains(global.name); });
    if (file != files.end()) {
      file->tensor(global.name, variable.spec);
      variable.weights_file = name_beside(weights[file - files.begin()], output);
      is_used[file - files.begin()] = true;
    } else if (global.is_external) {
      fail(ErrorKind::Invalid, "the global @{} is external, and no --weights file has a tensor of that name",
           global.name);
    } else if (global.value) {
      variable.initial = blob_of(*global.value, variable.spec);
    }
    variables.push_back(std::move(variable));
  }
  for (size_t i = 0; i < files.size(); ++i) {
    if (!is_used[i]) fail(ErrorKind::Invalid, "{}: none of its tensors has the name of one of the globals", weights[i]);
  }
  return variables;
}

}  // namespace canter::bundler
