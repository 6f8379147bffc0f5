// Two files cannot be renamed at once, so a save over older ones takes four steps:
//
//   1. The new weights get a pending name, beside the old ones.
//   2. An interim program, which names the pending file, replaces the old program. This commits the save.
//   3. The pending file replaces the old weights.
//   4. The final program replaces the interim one.
//
// The interim program's Handover lets a loader tell whether step 3 has happened.
#include "runtime/model/weights.h"

#include "runtime/model/container.h"
#include "runtime/model/file.h"
#include "runtime/model/safetensors.h"
#include "support/error.h"
#include "support/os/files.h"
#include "support/os/output_file.h"

namespace canter::bundle {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPendingMark = ".canter-pending-";

fs::path whole_path(const std::string& path) { return fs::absolute(os::to_path(path)); }

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// Nothing if there is no such file.
std::optional<uint64_t> checksum_of_file(const fs::path& path) try {
  return is_present(path) ? std::optional(checksum(map_file(os::to_text(path)).text())) : std::nullopt;
} catch (const Error& error) {
  fail(error.kind(), "{}: {}", os::to_text(path), error.what());
}

// A save that was killed may have left pending weights that the present program needs, so the name is a new one.
fs::path unused_pending_name(const fs::path& weights) {
  for (int number = 0;; ++number) {
    fs::path name = os::to_path(fmt::format("{}{}{}", os::to_text(weights), kPendingMark, number));
    if (!is_present(name)) return name;
  }
}

void remove_pending_files(const fs::path& weights) {
  const std::string prefix = os::to_text(weights.filename()).append(kPendingMark);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(weights.parent_path(), ignored)) {
    if (os::to_text(entry.path().filename()).starts_with(prefix)) fs::remove(entry.path(), ignored);
  }
}

void rename_weights(Bundle& bundle, const std::string& from, const std::string& to) {
  for (Variable& variable : bundle.variables) {
    if (variable.weights_file == from) variable.weights_file = to;
  }
}

// The final program, but with the weights under their pending name.
void write_interim(Bundle bundle, const std::string& path, const fs::path& pending, Handover handover) {
  const fs::path folder = whole_path(path).parent_path();
  handover.pending_file = os::to_text(fs::proximate(pending, folder));
  rename_weights(bundle, handover.weights_file, handover.pending_file);
  bundle.handover = std::move(handover);
  write_bundle(bundle, path);
}

}  // namespace

void map_weights(Bundle& bundle, const fs::path& folder) {
  if (const std::optional<Handover>& handover = bundle.handover) {
    // Whether the save or the user has replaced the old weights, those that are there now are the ones to use.
    const std::optional<uint64_t> present = checksum_of_file(folder / os::to_path(handover->weights_file));
    if (present && present != handover->old_checksum) {
      rename_weights(bundle, handover->pending_file, handover->weights_file);
    } else if (!is_present(folder / os::to_path(handover->pending_file))) {
      fail(ErrorKind::Invalid, "its save was cut short, and {}, which had its weights, is missing; save it again",
           handover->pending_file);
    }
  }
  std::map<std::string, Safetensors> files;
  for (Variable& variable : bundle.variables) {
    if (variable.weights_file.empty()) continue;
    const std::string path = os::to_text(folder / os::to_path(variable.weights_file));
    variable.initial = files.try_emplace(path, path).first->second.tensor(variable.name, variable.spec);
  }
}

void write_with_weights(Bundle bundle, const std::string& path, const std::string& weights_path,
                        const std::string& weights_name) {
  std::vector<NamedTensor> tensors;
  std::vector<Blob> values;
  for (Variable& variable : bundle.variables) {
    if (!variable.initial) continue;
    values.push_back(*std::exchange(variable.initial, std::nullopt));
    tensors.push_back({variable.name, variable.spec, values.back().bytes.data()});
    variable.weights_file = weights_name;
  }

  // Both are written before anything is replaced, so that a full disk leaves the old pair.
  OutputFile program(path);
  OutputFile weights(weights_path);
  if (!weights.target().empty() && !program.target().empty() &&
      fs::weakly_canonical(whole_path(weights.target())) == fs::weakly_canonical(whole_path(program.target()))) {
    fail(ErrorKind::Invalid, "the weights and the program cannot both be {}", weights_path);
  }
  write_safetensors(weights, std::move(tensors));
  write_bundle(bundle, program);

  constexpr auto kDisk = OutputFile::Durability::Disk;
  if (weights.target().empty() || program.target().empty()) {  // A device or a pipe has no old version to keep.
    weights.commit(kDisk);
    program.commit(kDisk);
    return;
  }
  const fs::path target = whole_path(weights.target());
  const os::FolderLock lock(target.parent_path());
  const fs::path pending = unused_pending_name(target);
  try {
    const std::optional<uint64_t> old_checksum = checksum_of_file(target);
    weights.commit_as(os::to_text(pending), kDisk);
    const bool replaces_nothing = !old_checksum && !is_present(os::to_path(path));
    if (!replaces_nothing && old_checksum != checksum_of_file(pending)) {
      write_interim(std::move(bundle), path, pending, {.weights_file = weights_name, .old_checksum = old_checksum});
    }
  } catch (...) {
    std::error_code ignored;
    fs::remove(pending, ignored);
    throw;
  }
  replace_file(os::to_text(pending), os::to_text(target), kDisk);
  program.commit(kDisk);
  remove_pending_files(target);
}

}  // namespace canter::bundle
