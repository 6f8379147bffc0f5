#include "abi/program_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <filesystem>

#include "abi/serialize.h"
#include "support/error.h"
#include "support/file.h"
#include "support/os/files.h"
#include "support/settings.h"

namespace canter {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".canter-program";
constexpr int64_t kDefaultMegabytes = 256;
constexpr uint64_t kDiskBlock = 4096;

uint64_t size_on_disk(uint64_t bytes) { return (bytes + kDiskBlock - 1) / kDiskBlock * kDiskBlock; }

std::string default_folder() {
  const std::string root = os::user_cache_folder();
  return root.empty() ? "" : root + "/canter";
}

}  // namespace

ProgramCache ProgramCache::from_environment() {
  std::string folder = text_setting("CANTER_CACHE_DIR");
  if (folder.empty()) folder = default_folder();
  const int64_t megabytes = integer_setting("CANTER_CACHE_MB", 0, 1 << 30).value_or(kDefaultMegabytes);
  const bool off = folder.empty() || !text_setting("CANTER_DUMP").empty();
  return {std::move(folder), off ? 0 : static_cast<uint64_t>(megabytes) << 20};
}

std::string ProgramCache::key(std::initializer_list<std::string_view> inputs) {
  std::vector<XXH128_hash_t> parts;
  for (const std::string_view input : inputs) parts.push_back(XXH3_128bits(input.data(), input.size()));
  const XXH128_hash_t whole = XXH3_128bits(parts.data(), parts.size() * sizeof parts[0]);
  return fmt::format("{:016x}{:016x}{}", whole.high64, whole.low64, kSuffix);
}

std::optional<Program> ProgramCache::find(const std::string& key) const {
  const std::string path = folder_ + '/' + key;
  std::error_code ignored;
  if (capacity_ == 0 || !fs::is_regular_file(os::to_path(path), ignored)) return std::nullopt;
  try {
    Program program = deserialize(read_file(path));
    fs::last_write_time(os::to_path(path), fs::file_time_type::clock::now(), ignored);
    return program;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void ProgramCache::make_folder() const {
  std::error_code ignored;
  const fs::path folder = os::to_path(folder_);
  // Entries are machine code, so nobody else may write them.
  if (fs::create_directories(folder, ignored)) fs::permissions(folder, fs::perms::owner_all, ignored);
}

void ProgramCache::store(const std::string& key, const Program& program) const {
  const uint64_t largest = capacity_ / 16;
  uint64_t known_bytes = program.annex.size();
  for (const auto& constant : program.constants) known_bytes += constant->size();
  if (known_bytes >= largest) return;
  const std::string bytes = serialize(program);
  if (bytes.size() > largest) return;

  make_folder();
  try {
    write_file(folder_ + '/' + key, bytes);
  } catch (const Error&) {
    return;
  }
  // Listing the folder is slow, so the key decides when: once, on average, for each 64th of the capacity written.
  if (std::hash<std::string>()(key) % (capacity_ / 64 + 1) < size_on_disk(bytes.size())) trim();
}

void ProgramCache::trim() const {
  struct Entry {
    fs::file_time_type used;
    uint64_t size;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(os::to_path(folder_), error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    // This also finds the drafts of processes that were killed.
    if (os::to_text(file->path().filename()).find(kSuffix) == std::string::npos) continue;
    std::error_code gone;
    const uint64_t size = file->file_size(gone);
    if (!gone) entries.push_back({file->last_write_time(gone), size_on_disk(size), file->path()});
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  uint64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.size;
    if (total > capacity_ / 4 * 3) fs::remove(entry.path, error);
  }
}

}  // namespace canter
