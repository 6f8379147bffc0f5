#include "support/file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "support/error.h"

namespace canter {
namespace {

bool write_in_place(const std::string& path, std::string_view contents) {
  std::FILE* file = std::fopen(path.c_str(), "wbe");
  if (file == nullptr) return false;
  const bool written = std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  return std::fclose(file) == 0 && written;
}

std::string read_all(std::FILE* stream, const std::string& name) {
  std::string contents;
  std::array<char, 1 << 16> block{};
  while (const size_t size = std::fread(block.data(), 1, block.size(), stream)) contents.append(block.data(), size);
  if (std::ferror(stream) != 0) fail(ErrorKind::Invalid, "{}: cannot read it: {}", name, std::strerror(errno));
  return contents;
}

}  // namespace

std::string read_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!stream) fail(ErrorKind::Invalid, "{}: cannot open it: {}", path, std::strerror(errno));
  return read_all(stream.get(), path);
}

std::string read_standard_input() { return read_all(stdin, "standard input"); }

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
