#include "support/file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "support/error.h"

namespace canter {
namespace {

bool write_in_place(const std::string& path, std::string_view contents) {
  std::FILE* file = std::fopen(path.c_str(), "wbe");
  if (file == nullptr) return false;
  const bool written = std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  return std::fclose(file) == 0 && written;
}

}  // namespace

void write_file(const std::string& path, std::string_view contents) {
  static std::atomic<int> files = 0;
  struct stat status{};
  const bool special = lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
  const std::string first = special ? path : fmt::format("{}.{}-{}.tmp", path, getpid(), files++);
  if (write_in_place(first, contents) && (special || std::rename(first.c_str(), path.c_str()) == 0)) return;
  const int cause = errno;
  if (!special) unlink(first.c_str());
  fail(ErrorKind::Invalid, "cannot write {}: {}", path, std::strerror(cause));
}

}  // namespace canter
