#include "support/reproducer.h"

#include <filesystem>

#include "support/error.h"
#include "support/file.h"
#include "support/os/files.h"

namespace canter {
namespace {

[[noreturn]] void fail_with_reproducer(std::string_view program, const char* cause) {
  std::string saved;
  try {
    const std::string name = fmt::format("canter-reproducer-{:016x}.{}", std::hash<std::string_view>()(program),
                                         program.starts_with("ML") ? "mlirbc" : "mlir");
    const std::string path = os::to_text(std::filesystem::temp_directory_path() / name);
    write_file(path, program);
    saved = fmt::format("Please report it with the program, which is saved as {}", path);
  } catch (const std::exception& error) {
    saved = fmt::format("The program could not be saved for a report: {}", error.what());
  }
  fail(ErrorKind::Internal, "{}\n{}", cause, saved);
}

}  // namespace

void with_reproducer(std::string_view program, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Internal) throw;
    fail_with_reproducer(program, error.what());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail_with_reproducer(program, error.what());
  }
}

}  // namespace canter
