#include "support/dump.h"

#include <unistd.h>

#include <atomic>
#include <cctype>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "support/error.h"

namespace canter {

Dump::Dump(std::string_view program) {
  const char* root = std::getenv("CANTER_DUMP");
  if (root == nullptr || *root == '\0') return;

  static std::atomic<int> programs = 0;
  std::string name(program.substr(0, 64));
  for (char& c : name) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0) c = '_';
  }
  folder_ = fmt::format("{}/{}-{:04}-{}", root, getpid(), programs++, name);
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) fail(ErrorKind::Invalid, "CANTER_DUMP: cannot create {}: {}", folder_, error.message());
}

void Dump::stage(std::string_view name, const std::function<void()>& work, const std::function<std::string()>& print) {
  if (!enabled()) {
    work();
    return;
  }
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
  times_ += fmt::format("{:10.3f} ms  {}\n", elapsed.count(), name);
  write("times.txt", times_);
  if (print) write(fmt::format("{:02}-{}.txt", stages_++, name), print());
}

void Dump::write(std::string_view file, std::string_view text) {
  if (!enabled()) return;
  const std::string path = fmt::format("{}/{}", folder_, file);
  std::ofstream stream(path, std::ios::binary);
  if (!(stream << text).flush()) fail(ErrorKind::Invalid, "CANTER_DUMP: cannot write {}", path);
}

}  // namespace canter
