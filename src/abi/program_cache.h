// Compiled programs on disk, shared between processes.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "abi/program.h"

namespace canter {

// The cache only ever saves time: an entry that is damaged is a miss, and one that cannot be written is left out.
// Entries appear whole, so any number of threads and processes may use one folder.
class ProgramCache {
 public:
  // With a capacity of 0 it holds nothing.
  ProgramCache(std::string folder, uint64_t capacity) : folder_(std::move(folder)), capacity_(capacity) {}

  // In CANTER_CACHE_DIR or else the user's cache folder, with the capacity CANTER_CACHE_MB. It holds nothing while
  // CANTER_DUMP is set, since a hit would dump nothing.
  static ProgramCache from_environment();

  // A name for the program that `inputs`, which must be everything that it depends on, compile to.
  static std::string key(std::initializer_list<std::string_view> inputs);

  const std::string& folder() const { return folder_; }
  uint64_t capacity() const { return capacity_; }
  void make_folder() const;

  std::optional<Program> find(const std::string& key) const;
  // Leaves out a program that would take more than a sixteenth of the capacity.
  void store(const std::string& key, const Program& program) const;

 private:
  // Removes the entries that were used longest ago until the rest take three quarters of the capacity.
  void trim() const;

  std::string folder_;
  uint64_t capacity_;
};

}  // namespace canter
