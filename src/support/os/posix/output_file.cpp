#include "support/os/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "support/error.h"

namespace canter {
namespace {

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1) + "."; }

}  // namespace

OutputFile::OutputFile(std::string path) : path_(std::move(path)), descriptor_(-1) {
  constexpr int kFlags = O_WRONLY | O_CLOEXEC;
  constexpr mode_t kMode = 0666;
  static std::atomic<int> files = 0;
  struct stat status{};
  const bool exists = stat(path_.c_str(), &status) == 0;
  // /dev/stdout may lead to a regular file that the shell has open.
  if (exists && (!S_ISREG(status.st_mode) || path_.starts_with("/dev/std") || path_.starts_with("/dev/fd/"))) {
    descriptor_ = open(path_.c_str(), kFlags | O_TRUNC);
  } else {
    std::error_code error;
    const std::filesystem::path resolved = exists ? std::filesystem::canonical(path_, error) : "";
    target_ = resolved.empty() ? path_ : resolved.string();
    draft_ = fmt::format("{}.{}-{}.tmp", target_, getpid(), files++);
#ifdef O_TMPFILE
    const std::string folder = folder_of(target_);
    // An unnamed file is given its name through /proc.
    if (access("/proc/self/fd", X_OK) == 0) descriptor_ = open(folder.c_str(), kFlags | O_TMPFILE, kMode);
#endif
    named_ = descriptor_ < 0;
    if (named_) descriptor_ = open(draft_.c_str(), kFlags | O_CREAT | O_TRUNC, kMode);
  }
  if (descriptor_ < 0) refuse();
}

OutputFile::~OutputFile() {
  close(descriptor_);
  if (named_) unlink(draft_.c_str());
}

void OutputFile::refuse() const { fail(ErrorKind::Invalid, "cannot write {}: {}", path_, std::strerror(errno)); }

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) refuse();
    if (written > 0) bytes.remove_prefix(written);
  }
}

void OutputFile::commit_as(const std::string& name, Durability durability) {
  if (target_.empty()) return;
  if (durability == Durability::Disk && fsync(descriptor_) != 0 && errno != EINVAL) refuse();
  if (!named_) {
    unlink(draft_.c_str());
    const std::string unnamed = fmt::format("/proc/self/fd/{}", descriptor_);
    if (linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) != 0) refuse();
    named_ = true;
  }
  replace_file(draft_, name, durability);
  named_ = false;
}

void replace_file(const std::string& from, const std::string& to, OutputFile::Durability durability) {
  if (std::rename(from.c_str(), to.c_str()) != 0) {
    fail(ErrorKind::Invalid, "cannot write {}: {}", to, std::strerror(errno));
  }
  if (durability != OutputFile::Durability::Disk) return;
  // The new name reaches the disk before any later one. Some folders cannot be read, or synced.
  const int folder = open(folder_of(to).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

}  // namespace canter
