#include "support/file.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "support/error.h"
#include "support/os/files.h"
#include "support/os/output_file.h"

namespace canter {
namespace {

std::string read_all(std::FILE* stream, const std::string& name) {
  std::string contents;
  std::array<char, 1 << 16> block{};
  while (const size_t size = std::fread(block.data(), 1, block.size(), stream)) contents.append(block.data(), size);
  if (std::ferror(stream) != 0) fail(ErrorKind::Invalid, "{}: cannot read it: {}", name, std::strerror(errno));
  return contents;
}

}  // namespace

std::string read_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(os::open_for_reading(path), std::fclose);
  if (!stream) fail(ErrorKind::Invalid, "{}: cannot open it: {}", path, std::strerror(errno));
  return read_all(stream.get(), path);
}

std::string read_standard_input() { return read_all(os::standard_input(), "standard input"); }

void write_file(const std::string& path, std::string_view contents) {
  OutputFile file(path);
  file.write(contents);
  file.commit(OutputFile::Durability::Memory);
}

}  // namespace canter
