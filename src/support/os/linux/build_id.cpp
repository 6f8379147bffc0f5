#include "support/os/build_id.h"

#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>

namespace canter::os {
namespace {

const char* start_of(const dl_phdr_info& object, const ElfW(Phdr) & segment) {
  return reinterpret_cast<const char*>(object.dlpi_addr + segment.p_vaddr);  // NOLINT(performance-no-int-to-ptr)
}

int read_own_note(dl_phdr_info* object, size_t /*size*/, void* text) {
  const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
  const auto here = reinterpret_cast<uintptr_t>(&read_own_note) - object->dlpi_addr;
  if (std::ranges::none_of(segments, [&](const auto& segment) { return here - segment.p_vaddr < segment.p_memsz; }))
    return 0;
  for (const auto& segment : segments) {
    for (size_t at = 0; segment.p_type == PT_NOTE && at + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
      ElfW(Nhdr) note;
      std::memcpy(&note, start_of(*object, segment) + at, sizeof(note));
      const size_t contents = at + sizeof(note) + (note.n_namesz + 3) / 4 * size_t{4};
      for (size_t i = 0; note.n_type == NT_GNU_BUILD_ID && i < std::min(note.n_descsz, 8U); ++i) {
        *static_cast<std::string*>(text) +=
            fmt::format("{:02x}", static_cast<uint8_t>(start_of(*object, segment)[contents + i]));
      }
      at = contents + (note.n_descsz + 3) / 4 * size_t{4};
    }
  }
  return 1;
}

}  // namespace

std::string build_id() {
  std::string text;
  dl_iterate_phdr(read_own_note, &text);
  return text;
}

}  // namespace canter::os
