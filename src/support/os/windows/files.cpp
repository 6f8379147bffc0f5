#include "support/os/files.h"

#include <fcntl.h>
#include <io.h>

#include <optional>
#include <tuple>

#include "support/error.h"
#include "support/os/process.h"
#include "support/os/windows/api.h"

namespace canter::os {
namespace {

constexpr uint64_t kViewAlignment = 64 << 10;

// The view keeps its section alive.
std::shared_ptr<std::byte> map(HANDLE file, uint64_t offset, size_t size, bool is_private) {
  HANDLE section = CreateFileMappingW(file, nullptr, is_private ? PAGE_WRITECOPY : PAGE_READONLY, 0, 0, nullptr);
  const DWORD access = is_private ? FILE_MAP_COPY : FILE_MAP_READ;
  void* start = section != nullptr ? MapViewOfFile(section, access, offset >> 32, offset & MAXDWORD, size) : nullptr;
  const std::string cause = start == nullptr ? last_error() : "";
  if (section != nullptr) CloseHandle(section);
  if (start == nullptr) fail(ErrorKind::Exhausted, "cannot map {} bytes: {}", size, cause);
  return {static_cast<std::byte*>(start), [](std::byte* view) { UnmapViewOfFile(view); }};
}

std::optional<std::tuple<DWORD, DWORD, DWORD>> identity_of(HANDLE file) {
  BY_HANDLE_FILE_INFORMATION info{};
  if (GetFileInformationByHandle(file, &info) == 0) return std::nullopt;
  return std::tuple(info.dwVolumeSerialNumber, info.nFileIndexHigh, info.nFileIndexLow);
}

// A folder cannot be locked, so a mutex stands for it. Its name may hold no backslash.
std::wstring mutex_name(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::wstring name = std::filesystem::weakly_canonical(folder, ignored);
  CharLowerW(name.data());
  return L"Global\\canter-folder-" + std::to_wstring(std::hash<std::wstring>()(name));
}

}  // namespace

std::filesystem::path to_path(const std::string& text) { return widen(text); }

std::string to_text(const std::filesystem::path& path) { return narrow(path.generic_wstring()); }

std::FILE* open_for_reading(const std::string& path) { return _wfopen(widen(path).c_str(), L"rb"); }

std::FILE* standard_input() {
  _setmode(_fileno(stdin), _O_BINARY);
  return stdin;
}

std::string user_cache_folder() { return environment_variable("LOCALAPPDATA"); }

MappedFile::Descriptor::~Descriptor() {
  if (number != INVALID_HANDLE_VALUE) CloseHandle(number);
}

MappedFile::MappedFile(const std::string& path) : descriptor_(open_shared(path, GENERIC_READ, OPEN_EXISTING)) {
  if (descriptor_.number == INVALID_HANDLE_VALUE) fail(ErrorKind::Invalid, "cannot open it: {}", last_error());
  LARGE_INTEGER size{};
  if (GetFileType(descriptor_.number) != FILE_TYPE_DISK || GetFileSizeEx(descriptor_.number, &size) == 0) {
    fail(ErrorKind::Invalid, "it is not a regular file");
  }
  size_ = static_cast<size_t>(size.QuadPart);
  if (size_ != 0) mapping_ = map(descriptor_.number, 0, size_, false);
}

std::shared_ptr<std::byte> MappedFile::copy_on_write(std::span<const std::byte> part) const {
  const auto offset = static_cast<uint64_t>(part.data() - mapping_.get());
  const uint64_t lead = offset % kViewAlignment;
  auto pages = map(descriptor_.number, offset - lead, lead + part.size(), true);
  std::byte* start = pages.get() + lead;
  return {std::move(pages), start};
}

bool MappedFile::was_replaced(const std::string& path) const {
  const Descriptor named(open_shared(path, 0, OPEN_EXISTING));
  const auto present = identity_of(named.number);
  return present && present != identity_of(descriptor_.number);
}

FolderLock::FolderLock(const std::filesystem::path& folder)
    : descriptor_(CreateMutexW(nullptr, FALSE, mutex_name(folder).c_str())) {
  if (descriptor_ != nullptr) WaitForSingleObject(descriptor_, INFINITE);
}

FolderLock::~FolderLock() {
  if (descriptor_ == nullptr) return;
  ReleaseMutex(descriptor_);
  CloseHandle(descriptor_);
}

}  // namespace canter::os
