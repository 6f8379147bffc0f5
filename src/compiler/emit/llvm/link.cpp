// link_object(). Generated code refers only to its own constants, so few kinds of relocation occur.
#include <elf.h>

#include <cstring>

#include "compiler/emit/llvm/codegen.h"
#include "compiler/kernel/index.h"
#include "support/error.h"

namespace canter::cpu {
namespace {

template <typename T>
T read(std::span<const char> object, uint64_t offset) {
  expect(offset + sizeof(T) <= object.size(), "an object file is whole");
  T value;
  std::memcpy(&value, object.data() + offset, sizeof(T));
  return value;
}

// The instruction word with the distance from `place` to `target` filled in.
uint32_t relocate(uint32_t word, uint32_t type, int64_t place, int64_t target) {
  auto low_bits = [&](int scale) { return word | static_cast<uint32_t>((target & 0xFFF) >> scale << 10); };
  switch (type) {
    case R_X86_64_PC32: return static_cast<uint32_t>(target - place);
    case R_AARCH64_ADR_PREL_PG_HI21: {
      const auto pages = static_cast<uint32_t>((target >> 12) - (place >> 12));
      return word | (pages & 3U) << 29U | (pages >> 2U & 0x7FFFFU) << 5U;
    }
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return low_bits(0);
    case R_AARCH64_LDST16_ABS_LO12_NC: return low_bits(1);
    case R_AARCH64_LDST32_ABS_LO12_NC: return low_bits(2);
    case R_AARCH64_LDST64_ABS_LO12_NC: return low_bits(3);
    case R_AARCH64_LDST128_ABS_LO12_NC: return low_bits(4);
    default: fail(ErrorKind::Internal, "generated code has a relocation of type {}", type);
  }
}

}  // namespace

MachineCode link_object(std::span<const char> object) {
  const auto header = read<Elf64_Ehdr>(object, 0);
  std::vector<Elf64_Shdr> sections;
  for (uint64_t i = 0; i < header.e_shnum; ++i)
    sections.push_back(read<Elf64_Shdr>(object, header.e_shoff + i * sizeof(Elf64_Shdr)));

  MachineCode code;
  std::vector<int64_t> starts(sections.size(), -1);
  for (size_t i = 0; i < sections.size(); ++i) {
    const Elf64_Shdr& section = sections[i];
    if (section.sh_type != SHT_PROGBITS || (section.sh_flags & SHF_ALLOC) == 0 || section.sh_size == 0) continue;
    starts[i] =
        kernel::round_up(std::ssize(code.image), std::max<int64_t>(static_cast<int64_t>(section.sh_addralign), 1));
    code.alignment = std::max<uint32_t>(code.alignment, section.sh_addralign);
    code.image.resize(starts[i] + section.sh_size);
    std::memcpy(code.image.data() + starts[i], object.data() + section.sh_offset, section.sh_size);
    if ((section.sh_flags & SHF_EXECINSTR) != 0) code.entry = starts[i];
  }

  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_RELA || starts[table.sh_info] < 0) continue;
    if (header.e_machine == EM_AARCH64) code.alignment = 4096;  // Its addresses count in pages.
    const Elf64_Shdr& symbols = sections[table.sh_link];
    for (uint64_t offset = 0; offset < table.sh_size; offset += sizeof(Elf64_Rela)) {
      const auto entry = read<Elf64_Rela>(object, table.sh_offset + offset);
      const auto symbol = read<Elf64_Sym>(object, symbols.sh_offset + ELF64_R_SYM(entry.r_info) * sizeof(Elf64_Sym));
      if (symbol.st_shndx == SHN_UNDEF) {
        fail(ErrorKind::Internal, "generated code calls {}",
             object.data() + sections[symbols.sh_link].sh_offset + symbol.st_name);
      }
      const int64_t place = starts[table.sh_info] + static_cast<int64_t>(entry.r_offset);
      uint32_t word = 0;
      std::memcpy(&word, code.image.data() + place, sizeof(word));
      word = relocate(word, ELF64_R_TYPE(entry.r_info), place,
                      starts[symbol.st_shndx] + static_cast<int64_t>(symbol.st_value) + entry.r_addend);
      std::memcpy(code.image.data() + place, &word, sizeof(word));
    }
  }
  return code;
}

}  // namespace canter::cpu
