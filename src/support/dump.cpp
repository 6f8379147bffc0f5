#include "support/dump.h"

#include <atomic>
#include <cctype>
#include <chrono>
#include <filesystem>
#include <fstream>

#include "support/error.h"
#include "support/os/files.h"
#include "support/os/process.h"

namespace canter {

Dump::Dump(std::string_view program, const StageOptions& options) : verifies_(options.verify) {
  if (options.folder.empty()) return;

  static std::atomic<int> programs = 0;
  std::string name(program.substr(0, 64));
  for (char& c : name) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0) c = '_';
  }
  folder_ = fmt::format("{}/{}-{:04}-{}", options.folder, os::process_id(), programs++, name);
  std::error_code error;
  std::filesystem::create_directories(os::to_path(folder_), error);
  if (error) fail(ErrorKind::Invalid, "CANTER_DUMP: cannot create {}: {}", folder_, error.message());
}

void Dump::stage(std::string_view name, const std::function<void()>& work, const Output& output) {
  const auto start = std::chrono::steady_clock::now();
  work();
  if (enabled()) {
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    times_ += fmt::format("{:10.3f} ms  {}\n", elapsed.count(), name);
    write("times.txt", times_);
    if (output.print) write(fmt::format("{:02}-{}.txt", stages_++, name), output.print());
  }
  if (!verifies_ || !output.verify) return;
  try {
    output.verify();
  } catch (const Error& error) {
    fail(ErrorKind::Internal, "after {}: {}", name, error.what());
  }
}

void Dump::write(std::string_view file, std::string_view text) {
  if (!enabled()) return;
  const std::string path = fmt::format("{}/{}", folder_, file);
  std::ofstream stream(os::to_path(path), std::ios::binary);
  if (!(stream << text).flush()) fail(ErrorKind::Invalid, "CANTER_DUMP: cannot write {}", path);
}

}  // namespace canter
