#include "support/os/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "support/error.h"
#include "support/os/memory.h"
#include "support/os/process.h"
#include "support/os/system.h"

namespace canter::os {
namespace {

std::shared_ptr<std::byte> map(int descriptor, uint64_t offset, size_t size, int protection) {
  void* start = mmap(nullptr, size, protection, MAP_PRIVATE, descriptor, static_cast<off_t>(offset));
  if (start == MAP_FAILED) fail(ErrorKind::Exhausted, "cannot map {} bytes: {}", size, std::strerror(errno));
  return {static_cast<std::byte*>(start), [size](std::byte* mapping) { unmap(mapping, size); }};
}

}  // namespace

std::filesystem::path to_path(const std::string& text) { return text; }

std::string to_text(const std::filesystem::path& path) { return path; }

std::FILE* open_for_reading(const std::string& path) { return std::fopen(path.c_str(), "rb"); }

std::FILE* standard_input() { return stdin; }

std::string user_cache_folder() {
  if (std::string chosen = environment_variable("XDG_CACHE_HOME"); chosen.starts_with('/')) return chosen;
  const std::string home = environment_variable("HOME");
  if (home.empty()) return "";
  return home + (kSystem == kMacOs ? "/Library/Caches" : "/.cache");
}

MappedFile::Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

// Without O_NONBLOCK, opening a pipe would wait for its writer.
MappedFile::MappedFile(const std::string& path) : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (descriptor_.number < 0 || fstat(descriptor_.number, &status) != 0) {
    fail(ErrorKind::Invalid, "cannot open it: {}", std::strerror(errno));
  }
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::Invalid, "it is not a regular file");
  size_ = static_cast<size_t>(status.st_size);
  if (size_ != 0) mapping_ = map(descriptor_.number, 0, size_, PROT_READ);
}

std::shared_ptr<std::byte> MappedFile::copy_on_write(std::span<const std::byte> part) const {
  const auto offset = static_cast<uint64_t>(part.data() - mapping_.get());
  const uint64_t lead = offset % page_bytes();
  auto pages = map(descriptor_.number, offset - lead, lead + part.size(), PROT_READ | PROT_WRITE);
  std::byte* start = pages.get() + lead;
  return {std::move(pages), start};
}

bool MappedFile::was_replaced(const std::string& path) const {
  struct stat mapped{};
  struct stat named{};
  if (fstat(descriptor_.number, &mapped) != 0 || stat(path.c_str(), &named) != 0) return false;
  return mapped.st_dev != named.st_dev || mapped.st_ino != named.st_ino;
}

FolderLock::FolderLock(const std::filesystem::path& folder)
    : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

FolderLock::~FolderLock() {
  flock(descriptor_, LOCK_UN);  // A forked child may still have the descriptor.
  close(descriptor_);
}

}  // namespace canter::os
