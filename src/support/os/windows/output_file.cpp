#include "support/os/output_file.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>
#include <vector>

#include "support/error.h"
#include "support/os/process.h"
#include "support/os/windows/api.h"

namespace canter {
namespace {

namespace fs = std::filesystem;

// Unlike MoveFileExW, this replaces a file that is open. It needs NTFS.
bool rename_as_posix_does(const std::string& from, const std::string& to) {
  constexpr DWORD kReplaceIfExists = 1, kPosixSemantics = 2;
  std::error_code ignored;
  const std::wstring name = fs::absolute(os::to_path(to), ignored).make_preferred();
  std::vector<std::byte> request(sizeof(FILE_RENAME_INFO) + name.size() * sizeof(wchar_t));
  auto* info = reinterpret_cast<FILE_RENAME_INFO*>(request.data());
  info->Flags = kReplaceIfExists | kPosixSemantics;
  info->FileNameLength = name.size() * sizeof(wchar_t);
  std::memcpy(request.data() + offsetof(FILE_RENAME_INFO, FileName), name.data(), info->FileNameLength);

  HANDLE file = os::open_shared(from, DELETE, OPEN_EXISTING);
  if (file == INVALID_HANDLE_VALUE) return false;
  const bool renamed = SetFileInformationByHandle(file, FileRenameInfoEx, info, request.size()) != 0;
  CloseHandle(file);
  return renamed;
}

}  // namespace

OutputFile::OutputFile(std::string path)
    : path_(std::move(path)), descriptor_(os::open_shared(path_, GENERIC_WRITE, OPEN_EXISTING)) {
  static std::atomic<int> files = 0;
  if (descriptor_ != INVALID_HANDLE_VALUE) {
    if (GetFileType(descriptor_) != FILE_TYPE_DISK) return;
    CloseHandle(descriptor_);
  }
  std::error_code error;
  const bool is_link = fs::is_symlink(os::to_path(path_), error);
  const fs::path resolved = is_link ? fs::canonical(os::to_path(path_), error) : fs::path();
  target_ = resolved.empty() ? path_ : os::to_text(resolved);
  draft_ = fmt::format("{}.{}-{}.tmp", target_, os::process_id(), files++);
  descriptor_ = os::open_shared(draft_, GENERIC_WRITE, CREATE_ALWAYS);
  if (descriptor_ == INVALID_HANDLE_VALUE) refuse();
  named_ = true;
}

OutputFile::~OutputFile() {
  if (descriptor_ != INVALID_HANDLE_VALUE) CloseHandle(descriptor_);
  if (named_) DeleteFileW(os::widen(draft_).c_str());
}

void OutputFile::refuse() const { fail(ErrorKind::Invalid, "cannot write {}: {}", path_, os::last_error()); }

void OutputFile::write(std::string_view bytes) {
  constexpr size_t kMostAtOnce = 1 << 30;
  while (!bytes.empty()) {
    DWORD written = 0;
    if (WriteFile(descriptor_, bytes.data(), std::min(bytes.size(), kMostAtOnce), &written, nullptr) == 0) refuse();
    bytes.remove_prefix(written);
  }
}

void OutputFile::commit_as(const std::string& name, Durability durability) {
  if (target_.empty()) return;
  if (durability == Durability::Disk && FlushFileBuffers(descriptor_) == 0) refuse();
  CloseHandle(std::exchange(descriptor_, INVALID_HANDLE_VALUE));
  replace_file(draft_, name, durability);
  named_ = false;
}

void replace_file(const std::string& from, const std::string& to, OutputFile::Durability durability) {
  const DWORD flags =
      MOVEFILE_REPLACE_EXISTING | (durability == OutputFile::Durability::Disk ? MOVEFILE_WRITE_THROUGH : 0);
  if (MoveFileExW(os::widen(from).c_str(), os::widen(to).c_str(), flags) != 0) return;
  const std::string cause = os::last_error();
  if (!rename_as_posix_does(from, to)) fail(ErrorKind::Invalid, "cannot write {}: {}", to, cause);
}

}  // namespace canter
