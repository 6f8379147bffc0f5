#include "support/os/windows/api.h"

#include <array>

namespace canter::os {

// NOLINTBEGIN(bugprone-suspicious-stringview-data-usage): each call is given the size.
std::wstring widen(std::string_view text) {
  const auto size = static_cast<int>(text.size());
  std::wstring wide(size, L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, wide.data(), size));
  return wide;
}

std::string narrow(std::wstring_view text) {
  const auto size = static_cast<int>(text.size());
  std::string bytes(size * size_t{3}, '\0');
  bytes.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), size, bytes.data(), size * 3, nullptr, nullptr));
  return bytes;
}
// NOLINTEND(bugprone-suspicious-stringview-data-usage)

std::string last_error() {
  const DWORD code = GetLastError();
  std::array<wchar_t, 512> buffer{};
  const DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr, code, 0,
                                      buffer.data(), buffer.size(), nullptr);
  const std::string message = narrow({buffer.data(), length});
  return length != 0 ? message.substr(0, message.find_last_not_of(".\r\n ") + 1) : "error " + std::to_string(code);
}

HANDLE open_shared(const std::string& path, DWORD access, DWORD disposition) {
  return CreateFileW(widen(path).c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                     disposition, FILE_ATTRIBUTE_NORMAL, nullptr);
}

}  // namespace canter::os
