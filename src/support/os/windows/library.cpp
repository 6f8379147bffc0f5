#include "support/os/library.h"

#include <array>
#include <utility>

#include "support/error.h"
#include "support/os/files.h"
#include "support/os/windows/api.h"

extern "C" IMAGE_DOS_HEADER __ImageBase;  // The linker's name for the start of this module.

namespace canter::os {
namespace {

thread_local std::string latest_error;

constexpr std::array kMathFunctions = {"exp", "expm1", "log",   "log1p", "tanh", "erf", "sin",
                                       "cos", "tan",   "atan2", "pow",   "cbrt", "fmod"};

template <typename Real>
std::string math_name(size_t index) {
  return std::string(kMathFunctions[index]) + (std::is_same_v<Real, float> ? "f" : "");
}

// Generated code follows System V, and the C library does not. Both pass the first two reals in the same registers, so
// one signature serves functions of one and of two.
template <typename Real, size_t kIndex>
__attribute__((sysv_abi)) Real call_math(Real first, Real second) {
  static const auto function =
      reinterpret_cast<Real (*)(Real, Real)>(find_symbol(open_library("ucrtbase.dll"), math_name<Real>(kIndex)));
  return function(first, second);
}

template <typename Real, size_t... kIndices>
void* find_adapter(const std::string& name, std::index_sequence<kIndices...> /*indices*/) {
  const std::array adapters = {reinterpret_cast<void*>(&call_math<Real, kIndices>)...};
  for (size_t i = 0; i < adapters.size(); ++i) {
    if (name == math_name<Real>(i)) return adapters[i];
  }
  return nullptr;
}

}  // namespace

void* open_library(const std::string& name) {
  // With a whole path, the library's own dependencies are looked for beside it.
  std::filesystem::path path = to_path(name).make_preferred();
  HMODULE library = LoadLibraryExW(path.c_str(), nullptr, path.is_absolute() ? LOAD_WITH_ALTERED_SEARCH_PATH : 0);
  if (library == nullptr) latest_error = fmt::format("{}: {}", name, last_error());
  return library;
}

void* find_symbol(void* library, const std::string& name) {
  void* symbol = reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name.c_str()));
  if (symbol == nullptr) latest_error = fmt::format("{}: {}", name, last_error());
  return symbol;
}

std::string library_error() { return latest_error; }

void* find_open_library(const std::string& name) { return GetModuleHandleW(widen(name).c_str()); }

void* find_math_function(const std::string& name) {
  constexpr auto kIndices = std::make_index_sequence<kMathFunctions.size()>();
  void* adapter = find_adapter<float>(name, kIndices);
  return adapter != nullptr ? adapter : find_adapter<double>(name, kIndices);
}

std::filesystem::path own_library_path() {
  constexpr DWORD kLongestPath = 32768;
  std::wstring path(kLongestPath, L'\0');
  path.resize(GetModuleFileNameW(reinterpret_cast<HMODULE>(&__ImageBase), path.data(), kLongestPath));
  expect(!path.empty(), "the system knows where this code is from");
  return path;
}

}  // namespace canter::os
