// The layout: the header, the size of the index, the index, the constants, the annex, and a checksum of all of those.
// The constants and the annex stay outside the index, since a protobuf field cannot exceed 4 GiB.
#include "abi/serialize.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>
#include <span>

#include "abi/schema.h"
#include "support/error.h"

namespace canter {
namespace {

constexpr std::string_view kHeader = "CANTER02";  // The name, then the layout's version.

struct Index {
  schema::Code code;
  std::string name;
  std::vector<TensorSpec> parameters, results;
  std::vector<int> result_aliases, donated;
  std::vector<uint64_t> constant_sizes;
};

// clang-format off
void fields(auto& io, Is<Index> auto& x) {
  io(1, x.code); io(2, x.name); io(3, x.parameters); io(4, x.results); io(5, x.result_aliases); io(6, x.donated);
  io(7, x.constant_sizes);
}
// clang-format on

uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

void append_word(std::string& bytes, uint64_t word) { bytes.append(reinterpret_cast<const char*>(&word), sizeof word); }

// Removes the first `size` bytes, and returns them.
std::string_view take(std::string_view& bytes, size_t size) {
  if (size > bytes.size()) fail(ErrorKind::Invalid, "the compiled program is cut short");
  const std::string_view taken = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return taken;
}

uint64_t take_word(std::string_view& bytes) {
  uint64_t word = 0;
  std::memcpy(&word, take(bytes, sizeof word).data(), sizeof word);
  return word;
}

Index read_index(std::string_view message) try {
  Index index;
  const messages::NoStore none;
  messages::Reader(protozero::pbf_reader(message.data(), message.size()), none).read_message(index);
  return index;
} catch (const protozero::exception& error) {
  fail(ErrorKind::Invalid, "the compiled program is damaged: {}", error.what());
}

}  // namespace

std::string serialize(const Program& program) {
  Index index = {schema::from_program(program), program.name,   program.parameters, program.results,
                 program.result_aliases,        program.donated};
  for (const auto& constant : program.constants) index.constant_sizes.push_back(constant->size());
  std::string message;
  messages::NoStore none;
  messages::Writer writer(message, none);
  fields(writer, index);

  std::string bytes(kHeader);
  append_word(bytes, message.size());
  bytes += message;
  for (const auto& constant : program.constants)
    bytes.append(reinterpret_cast<const char*>(constant->data()), constant->size());
  bytes += program.annex;
  append_word(bytes, checksum(bytes));
  return bytes;
}

Program deserialize(std::string_view bytes) {
  if (!bytes.starts_with(kHeader) || bytes.size() < kHeader.size() + sizeof(uint64_t)) {
    fail(ErrorKind::Invalid, "this is not a program compiled by this version of Canter; compile it again");
  }
  std::string_view rest = take(bytes, bytes.size() - sizeof(uint64_t));
  if (take_word(bytes) != checksum(rest)) {
    fail(ErrorKind::Invalid, "the compiled program is damaged: its checksum is wrong");
  }
  rest.remove_prefix(kHeader.size());
  const uint64_t index_bytes = take_word(rest);
  Index index = read_index(take(rest, index_bytes));

  Program program = schema::to_program(std::move(index.code));
  program.name = std::move(index.name);
  program.parameters = std::move(index.parameters);
  program.results = std::move(index.results);
  program.result_aliases = std::move(index.result_aliases);
  program.donated = std::move(index.donated);
  for (const uint64_t size : index.constant_sizes) {
    const auto constant = std::as_bytes(std::span<const char>(take(rest, size)));
    program.constants.push_back(std::make_shared<const Bytes>(constant.begin(), constant.end()));
  }
  program.annex = rest;
  return program;
}

}  // namespace canter
