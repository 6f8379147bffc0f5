// Writing a file whole or not at all.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/os/files.h"

namespace canter {

// What is written appears at the path on commit(); until then, and after any error, the path is as it was. Where the
// file system allows, the draft has no name, so a process that is killed leaves nothing behind. A symbolic link's
// target is replaced. Devices and pipes are written in place.
class OutputFile {
 public:
  enum class Durability : uint8_t { Memory, Disk };  // Disk also survives a loss of power.

  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);
  void commit(Durability durability) { commit_as(target_, durability); }
  // Leaves the path as it is, and puts what was written under another name in the target's folder.
  void commit_as(const std::string& name, Durability durability);

  // The regular file that commit() replaces or makes. Empty for a device or a pipe.
  const std::string& target() const { return target_; }

 private:
  [[noreturn]] void refuse() const;

  std::string path_;
  std::string target_;
  std::string draft_;  // The name that the draft has, or is to get, before it takes the target's.
  bool named_ = false;
  os::FileHandle descriptor_;
};

// Renames a file over another in its folder.
void replace_file(const std::string& from, const std::string& to, OutputFile::Durability durability);

}  // namespace canter
