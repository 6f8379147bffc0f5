#include "compiler/graph/reader/bytecode/container.h"

#include <array>
#include <charconv>

#include "compiler/graph/reader/reader.h"

namespace canter::bytecode {
namespace {

enum SectionId : uint8_t { kStrings, kDialects, kEntries, kEntrySizes, kOps, kPropertyTable = 8, kSectionCount };

void check_producer(std::string_view producer) {
  constexpr std::string_view kPrefix = "StableHLO_v";
  if (!producer.starts_with(kPrefix)) return;
  std::array<int, 3> version = {};
  const char* next = producer.data() + kPrefix.size();
  const char* end = producer.data() + producer.size();
  for (int& part : version) {
    next = std::from_chars(next, end, part).ptr;
    if (next != end) ++next;
  }
  version[2] = 0;  // A patch release changes no format.
  if (version > kNewestStablehlo) {
    fail(ErrorKind::Unsupported,
         "the program is too new: it is for StableHLO {}.{}, and Canter reads up to {}.{}; serialise it for that "
         "version",
         version[0], version[1], kNewestStablehlo[0], kNewestStablehlo[1]);
  }
}

// The sizes come first, last string first, and count a closing NUL.
std::vector<std::string_view> read_strings(Cursor cursor) {
  std::vector<uint64_t> sizes(cursor.count());
  for (size_t i = sizes.size(); i-- > 0;) sizes[i] = cursor.varint();
  std::vector<std::string_view> strings;
  strings.reserve(sizes.size());
  for (uint64_t size : sizes) strings.push_back(cursor.bytes(size).substr(0, size - 1));
  return strings;
}

// Reads the op names into `file`, and returns the dialects' names.
std::vector<std::string_view> read_dialects(Cursor cursor, Container& file) {
  const auto name = [&](bool has_flag) {
    const Cursor::Flagged index = has_flag ? cursor.flagged() : Cursor::Flagged{cursor.varint(), false};
    return std::pair(lookup(file.strings, index.value, "string"), index.flag);
  };
  std::vector<std::string_view> dialects(cursor.count());
  for (std::string_view& dialect : dialects) {
    const auto [text, has_version] = name(file.format >= kDialectVersions);
    dialect = text;
    if (has_version) read_section(cursor);
  }
  if (file.format >= kOptionalLocations) file.op_names.reserve(cursor.count());
  while (!cursor.done()) {
    const std::string_view dialect = lookup(dialects, cursor.varint(), "dialect");
    for (uint64_t n = cursor.count(); n > 0; --n)
      file.op_names.push_back({dialect, name(file.format >= kProperties).first});
  }
  return dialects;
}

void read_entries(Cursor sizes, Cursor data, const std::vector<std::string_view>& dialects, Container& file) {
  const uint64_t attributes = sizes.count();
  const uint64_t types = sizes.count();
  for (auto [table, count] : {std::pair(&file.attributes, attributes), std::pair(&file.types, types)}) {
    table->reserve(count);
    while (table->size() < count) {
      const std::string_view dialect = lookup(dialects, sizes.varint(), "dialect");
      for (uint64_t n = sizes.count(); n > 0; --n) {
        const auto [size, is_binary] = sizes.flagged();
        table->push_back({dialect, data.bytes(size), !is_binary});
      }
    }
  }
}

}  // namespace

Section read_section(Cursor& cursor) {
  constexpr uint8_t kAligned = 0x80;
  constexpr char kPadding = '\xCB';
  const uint8_t id = cursor.byte();
  const uint64_t size = cursor.varint();
  if ((id & kAligned) != 0) {
    cursor.varint();
    while (cursor.rest().starts_with(kPadding)) cursor.byte();
  }
  return {static_cast<uint8_t>(id & ~kAligned), cursor.bytes(size)};
}

Container read_container(std::string_view data) {
  Cursor cursor(data);
  cursor.bytes(kMagic.size());
  Container file;
  file.format = cursor.varint();
  check_producer(cursor.terminated());
  if (file.format > kNewestFormat) {
    fail(ErrorKind::Unsupported, "the program is too new: its bytecode format is {}, and Canter reads up to {}",
         file.format, kNewestFormat);
  }
  std::array<Cursor, kSectionCount> sections;
  while (!cursor.done()) {
    const Section section = read_section(cursor);
    lookup(sections, section.id, "section") = Cursor(section.data);
  }
  file.strings = read_strings(sections[kStrings]);
  read_entries(sections[kEntrySizes], sections[kEntries], read_dialects(sections[kDialects], file), file);
  if (Cursor& table = sections[kPropertyTable]; !table.done()) {
    file.properties.resize(table.count());
    for (std::string_view& properties : file.properties) properties = table.blob();
  }
  file.ops = sections[kOps].rest();
  return file;
}

}  // namespace canter::bytecode
